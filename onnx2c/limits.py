"""How large a model may be. docs/reference/limits.md lists these; each lies far above what fits a microcontroller."""

MOST_STORED_BYTES = 2**28  # the file and its external data
MOST_RECORDS = 500_000  # nodes, attributes, tensors and the like
MOST_FIELDS = 3_000_000  # of all records together; a list of numbers counts once for each 1,024
MOST_NODES = 100_000  # with each call of a function written out
MOST_SUBGRAPH_NODES = 20_000  # counted each time that a branch or a loop's body is traced
MOST_NESTING = 32  # of subgraphs and functions
MOST_RANK = 32
MOST_LAYER_EXTENT = 2**18  # rows or columns: the planner takes time for each
MOST_FORMULA_LEAVES, MOST_FORMULA_DEPTH = 1000, 32  # of one size, written out
MOST_TENSOR_BYTES = 2**30
MOST_FOLDED_BYTES = 2**28  # in all
MOST_PRIMITIVES = 200_000
