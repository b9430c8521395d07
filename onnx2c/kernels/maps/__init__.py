"""A Map needs no kernel of its own: its loops are compiled from its scalar expression.

`loops` shapes them for a CPU, `helium` puts the innermost in vectors, and `costs` prices the result for the planner.
`onnx2c.codegen.statements.nests` prints it.
"""
