"""Recognise a form in a Map's expression. These modules rewrite nothing; the passes call them."""
