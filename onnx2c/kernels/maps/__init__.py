"""A Map needs no kernel of its own: its loops are compiled from its scalar expression.

`loops` shapes them for a CPU, a vector unit may take the innermost, and `costs` prices them for the planner.
`onnx2c.codegen.statements.nests` prints them.
"""
