"""The networks that the benchmarks measure. Each is generated, and is the same on every run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import onnx

from benchmarks.networks import decoders, mlperf_tiny, reading, signals, vision
from benchmarks.networks.builder import FLOAT, INT8, W4A8, W5A8, W8A16, Builder, Precision, build


@dataclass(frozen=True)
class Network:
    architecture: Callable[[Builder], None]
    precision: Precision  # FLOAT too for an architecture that quantises itself
    options: Mapping[str, str] = field(default_factory=dict)  # that every compilation of it takes

    def model(self) -> onnx.ModelProto:
        return build(self.architecture, self.precision)

    def flags(self) -> list[str]:
        """Its options, as the command line takes them."""
        return [f"--{key.replace('_', '-')}={value}" for key, value in self.options.items()]


_CACHES = ",".join(f"{name}{layer}=next_{name}{layer}" for name in ("keys", "values") for layer in range(2))

NETWORKS = {
    "kws_int8": Network(mlperf_tiny.keyword_spotting, INT8),
    "resnet8_int8": Network(mlperf_tiny.resnet8, INT8),
    "vww_int8": Network(mlperf_tiny.visual_wake_words, INT8),
    "ad_int8": Network(mlperf_tiny.anomaly_detection, INT8),
    "strww_int8": Network(mlperf_tiny.streaming_wake_word, INT8),
    "kws_f32": Network(mlperf_tiny.keyword_spotting, FLOAT),
    "resnet8_f32": Network(mlperf_tiny.resnet8, FLOAT),
    "ad_f32": Network(mlperf_tiny.anomaly_detection, FLOAT),
    "kws_w8a16": Network(mlperf_tiny.keyword_spotting, W8A16),
    "kws_w4a8": Network(mlperf_tiny.keyword_spotting, W4A8),
    "resnet8_w5a8": Network(mlperf_tiny.resnet8, W5A8),
    "odd_channels_int8": Network(vision.odd_channels, INT8),
    "pruned_int8": Network(vision.pruned, INT8),
    "mobilenet_v2_int8": Network(vision.mobilenet_v2, INT8),
    "mobilenet_v3_int8": Network(vision.mobilenet_v3, INT8),
    "yolo_int8": Network(vision.yolo, INT8),
    "unet_int8": Network(vision.unet, INT8),
    "group_norms_int8": Network(vision.group_norms, INT8),
    "cnn_f16": Network(vision.halves, FLOAT),
    "bc_resnet_int8": Network(signals.broadcast_residuals, INT8),
    "perceptron_int4": Network(signals.nibble_perceptron, FLOAT),
    "tcn_int8": Network(signals.tcn, INT8),
    "transformer_int8": Network(signals.transformer, INT8),
    "transformer_f32": Network(signals.transformer, FLOAT),
    "causal_int8": Network(decoders.causal_transformer, INT8),
    # The cache starts at its least length, and the last of four runs is measured.
    "decoder_f32": Network(decoders.decoder, FLOAT, {"state": _CACHES, "dim": "past=124..127"}),
    "lstm_f32": Network(signals.lstm, FLOAT),
    "lstm_dynamic": Network(signals.dynamic_lstm, FLOAT),
    "denoiser_f32": Network(signals.gru_denoiser, FLOAT, {"state": "memory=next_memory"}),
    "log_mel_f32": Network(signals.log_mel, FLOAT),
    "perceptron_dynamic": Network(signals.dynamic_perceptron, FLOAT),
    "forest_f32": Network(signals.forest, FLOAT),
    "statistics_f32": Network(reading.statistics, FLOAT),
    "enhancer_f32": Network(reading.enhancer, FLOAT),
    "state_space_f32": Network(reading.state_space, FLOAT),
    "box_decoder_f32": Network(reading.box_decoder, FLOAT),
    "segmentation_head_f32": Network(reading.segmentation_head, FLOAT),
    "while_cell_f32": Network(reading.while_cell, FLOAT),
    "neck_int8": Network(reading.neck, INT8),
}
