"""Internal. Compiles a graph of dense array operations into one function of machine code, through LLVM.

XLA runs a small network's gradient as some 500 kernel calls, whose dispatch costs more than their arithmetic, and takes
seconds to compile it. Nothing here knows of networks, gradients or TensorFlow:

    hlo → graph → schedule (on views) → assembly (kernels, arithmetic, writer) → program
"""
