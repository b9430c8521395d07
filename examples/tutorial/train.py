"""Trains a small digit classifier in PyTorch, and writes the files that docs/guides/tutorial.md goes on with.

The images are "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning
Repository), which scikit-learn includes. They are enlarged to 32 by 32, as a small camera would give them.
"""

from pathlib import Path

import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn


def block(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


def train(images, labels):
    model = nn.Sequential(
        block(1, 8, 1), block(8, 16, 2), block(16, 32, 2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 10)
    )
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(6):
        for batch in torch.randperm(len(images)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model


def write_images(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        Path(folder, str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((image[0] * 255).round().byte().numpy()).save(Path(folder, str(label), f"{number}.png"))


def write_samples(images, labels):
    """A few images as C, in place of a camera."""
    pixels = (images * 255).round().int().flatten(1).tolist()
    rows = (
        f"    {{{label}, {{{', '.join(map(str, row))}}}}}," for label, row in zip(labels.tolist(), pixels, strict=True)
    )
    head = "static const struct { unsigned char label, pixels[32 * 32]; } samples[] = {"
    Path("samples.h").write_text("\n".join([head, *rows, "};", ""]))


if __name__ == "__main__":
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.images))
    small = torch.tensor(digits.images / 16, dtype=torch.float32)[order, None]
    images, labels = nn.functional.interpolate(small, 32, mode="bilinear"), torch.tensor(digits.target)[order]
    model = train(images[:1400], labels[:1400])

    model.eval()
    torch.onnx.export(model, (images[:1],), "model.onnx", input_names=["image"], output_names=["scores"])
    write_images("calibration", images[:200], labels[:200])
    write_images("test", images[1400:], labels[1400:])

    write_samples(images[1400:1410], labels[1400:1410])
