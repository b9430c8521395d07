"""Strings and n-grams."""

import numpy as np
import pytest
from frontend.evaluation import integers
from frontend.single_nodes import Fed, check, evaluate

from onnx2c.ir.evaluate import RunError


def words(*texts):
    return Fed(np.array(texts, object))


def test_concat_is_bounded():
    check("StringConcat", words(["a", "é"], ["", "x" * 28]), words("bcd", "ß"))
    with pytest.raises(RunError, match="OVER_BOUND"):
        evaluate("StringConcat", words("x" * 30), words("é"))


@pytest.mark.parametrize("delimiter", [None, "-", "--", "é"])
@pytest.mark.parametrize("maxsplit", [None, 0, 1])
def test_split(delimiter, maxsplit):
    x = words(["a-b---c-", "  one two  three "], ["", "néé-e"])
    check("StringSplit", x, outputs=2, delimiter=delimiter, maxsplit=maxsplit)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"case_change_action": "UPPER"}, ["THE", "CAT", "THE"]),
        ({"stopwords": ["THE"]}, ["Cat"]),
        ({"stopwords": ["the"], "is_case_sensitive": 1, "case_change_action": "LOWER"}, ["the", "cat"]),
        ({"stopwords": ["the", "cat"]}, [""]),
    ],
)
def test_normalizer(attributes, expected):
    assert evaluate("StringNormalizer", words("The", "Cat", "the"), **attributes)[0].tolist() == expected


def test_normalizer_does_not_guess_the_case_of_other_scripts():
    with pytest.raises(RunError, match="BAD_VALUE"):
        evaluate("StringNormalizer", words("É"), case_change_action="LOWER")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf(mode):
    tokens, pool = integers(np.int32, 2, 30, low=0, high=4), [3, 1, 1, 2, 2, 1, 0, 0, 1, 2, 3]
    settings = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2, "ngram_counts": [0, 2, 8]}
    settings |= {"mode": mode, "ngram_indexes": [4, 0, 2, 1, 5, 3], "weights": [0.5, 2.0, 3.0, 4.0, 5.0, 6.0]}
    check("TfIdfVectorizer", Fed(tokens, (1,)), pool_int64s=pool, **settings)
    check("TfIdfVectorizer", words(*map(str, tokens[0])), pool_strings=list(map(str, pool)), **settings)
