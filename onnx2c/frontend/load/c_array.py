"""Read a model that is held as an array in C or C++ source.

It needs only the standard library, as build systems ask for a model's format before any package is installed.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from onnx2c.errors import CompileError, quoted
from onnx2c.formats import C_SUFFIXES, is_onnx, is_tflite

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_CHARACTER = r"'(?:\\[^\n][0-9a-fA-F]{0,2}|[^'\\\n])'"
# A string may lack its end here, or the search would start again at each of its quotation marks.
_COMMENT_OR_LITERAL = re.compile(rf"//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|{_STRING}?|{_CHARACTER}")
# What follows a declarator: braces that hold no others, or string literals.
_INITIALIZER = re.compile(rf"\{{((?:[^{{}}\"']+|{_STRING}|{_CHARACTER})*)(\}})?|=((?:\s*{_STRING})+)\s*(;)?")
_ATTRIBUTE = re.compile(r"\[\[[^\]]*\]\]|\w+\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_CAST = re.compile(r"\([a-z][\w ]*\)|static_cast<[\w: ]+>|std::byte")
_NUMBER = re.compile(r"([-+]?)\s*(0x[0-9a-f]{1,16}|0b[01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,19})[ul]{0,3}", re.I)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]+|[0-7]{1,3}|.)")
_ESCAPED_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_LONGEST_DECLARATOR = 400
_SNIFFED = 64  # bytes, within which a binary model has a control character


@dataclass(frozen=True)
class _CArray:
    name: str
    contents: bytes  # up to the fault, if there is one
    element_bytes: int
    declared_length: int | None
    fault: str


def model_in_source(contents: bytes, suffix: str) -> bytes | None:
    """The bytes of the model, or None if the file is not C source. An error's text follows the file's name."""
    encoding = json.detect_encoding(contents)  # PowerShell redirects `xxd -i` into UTF-16
    if is_tflite(contents) or re.search(r"[\0-\x08]", contents[:_SNIFFED].decode(encoding, "replace")):
        return None
    code = _without_comments(contents.decode(encoding, "replace"))
    arrays = list(_arrays(code))
    models = [array for array in arrays if is_tflite(array.contents)] or [a for a in arrays if is_onnx(a.contents)]
    if len({model.contents for model in models}) > 1:
        names = ", ".join(quoted(model.name) for model in models)
        raise CompileError(f"holds {len(models)} models: {names}. Copy the one that you want into a file of its own.")
    if models:
        return _whole(models[0], code)
    if suffix.lower() in C_SUFFIXES:
        raise CompileError(
            "has no array with the bytes of a .tflite or ONNX model. If it only declares or includes one, "
            "give the file that has the bytes."
        )
    return None


def _without_comments(text: str) -> str:
    joined = re.sub(r"\r\n?", "\n", text).replace("\\\n", "")
    return _COMMENT_OR_LITERAL.sub(lambda found: " " if found[0].startswith("/") else found[0], joined)


def _arrays(code: str) -> Iterator[_CArray]:
    if re.match(r"\s*(?:[0-9]\w*\s*,|\")", code):  # a file that is included between braces
        code = f"array[] = {{{code}}}"
    previous_end = 0
    for found in _INITIALIZER.finditer(code):
        before = code[max(previous_end, found.start() - _LONGEST_DECLARATOR) : found.start()].rpartition(";")[2]
        is_scope = found[1] is not None and code.startswith("{", found.end())
        if is_scope:  # such as a namespace, or the outer braces of a std::array
            continue
        previous_end = found.end()
        declarator = _ATTRIBUTE.sub(" ", re.sub(r"(?m)^\s*#.*", "", before))
        subscripted = re.findall(r"(\w+)\s*\[\s*([^\]]*?)\s*\]", declarator)
        name, length = subscripted[-1] if subscripted else (["array", *re.findall(r"\w+", declarator)][-1], "")
        bits = re.search(r"\bu?int(16|32|64)_t\b", declarator)
        element_bytes = int(bits[1]) // 8 if bits else 1
        contents, fault = _initialized(found[1] or found[3] or "", element_bytes)
        if not (found[2] or found[4]):
            fault = "is cut short, or holds more than its bytes"
        yield _CArray(name, contents, element_bytes, _number(length), fault)


def _initialized(initializer: str, element_bytes: int) -> tuple[bytes, str]:
    """The bytes up to the first element that is no plain number, and what is wrong with that."""
    is_text = initializer.lstrip().startswith('"')
    elements = re.findall(rf"{_STRING}|\S+" if is_text else rf"(?:{_CHARACTER}|[^,])+", initializer.strip())
    parts: list[bytes] = []
    for element in elements:
        part = _string(element) if is_text else _element(element.strip(), element_bytes)
        if part is None:
            return b"".join(parts), f"has {quoted(' '.join(element.split()), 40)}, which is not a plain byte or string"
        parts.append(part)
    return b"".join(parts), ""


@functools.lru_cache(maxsize=1024)
def _element(text: str, size: int) -> bytes | None:
    text = _CAST.sub("", text).strip("() ")
    if re.fullmatch(_CHARACTER, text):
        return _unescaped(text[1:-1]) if size == 1 else None
    value, modulus = _number(text), 1 << 8 * size
    if value is None or not -modulus // 2 <= value < modulus:
        return None
    return (value % modulus).to_bytes(size, "little")


def _number(text: str) -> int | None:
    if not (found := _NUMBER.fullmatch(text)):
        return None
    is_octal = found[2].startswith("0") and found[2].isdigit()
    return int(found[1] + found[2], 8 if is_octal else 0)


def _string(literal: str) -> bytes | None:
    return _unescaped(literal[1:-1]) if re.fullmatch(_STRING, literal) else None


def _unescaped(text: str) -> bytes | None:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] in "01234567":
            return chr(int(code, 8))
        if len(code) > 1:
            return chr(min(int(code[1:], 16), 0x100))
        return _ESCAPED_LETTERS.get(code, code)

    plain = _ESCAPE.sub(character, text)
    # A letter beyond ASCII stands for bytes that depend on the compiler.
    return plain.encode("latin-1") if text.isascii() and max(plain, default="") <= "\xff" else None


def _whole(array: _CArray, code: str) -> bytes:
    """A lost line would shift the weights unnoticed, so each length that the source states must agree."""
    subject, count = f"has a model in the array {quoted(array.name)}", len(array.contents)
    if array.fault:
        raise CompileError(f"{subject}, but that {array.fault}. Copy it again, or give the model's own file.")
    stated = re.findall(rf"(?i)\b{re.escape(array.name)}_?(?:len|length|size)\b[\s=(]+(\w+)\)?[ \t]*[;\n]", code)
    for length in filter(None, [array.declared_length, *map(_number, stated)]):
        counts_final_nul = length == count + 1 and length % 2 == 1
        is_padded = length < count and not any(array.contents[length:])
        if not (count in (length, length * array.element_bytes) or counts_final_nul or is_padded):
            raise CompileError(
                f"{subject}, which has {count:,} bytes where the source says {length:,}. "
                "Copy it again, or correct the length if that is out of date."
            )
    return array.contents
