"""Import JAX so that a process takes one GPU. Others take `jax` from here."""

from typing import Any

from ..extras import require
from ..garbage import without_garbage_collection
from ..parallel import host
from . import gpus

with without_garbage_collection():
    jax: Any = require("jax", extra="jax")
    core, bridge, func, mlir = (
        require(f"jax.{name}", extra="jax")
        for name in ("extend.core", "extend.mlir", "extend.mlir.dialects.func", "interpreters.mlir")
    )
    ir = require("jax.extend.mlir.ir", extra="jax")

if gpus.lack() is None and jax.config.values["jax_cuda_visible_devices"] == "all":
    jax.config.update("jax_cuda_visible_devices", str(host.place() % gpus.count()))


def device_of(kind: str) -> Any:
    """This process's. It sees several if the program has used JAX before we did."""
    devices = jax.local_devices(backend=kind)
    return devices[host.place() % len(devices)]


def from_hlo(hlo: bytes, results: list[Any]) -> Any:
    """A serialised HloModuleProto as a function that JAX can trace. `results` are shapes and types."""
    primitive: Any = core.Primitive("hlo")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_: [jax.core.ShapedArray(*spec) for spec in results])

    def lower(context: Any, *arguments: Any) -> Any:
        into = context.module_context
        module = ir.Module.parse(bridge.hlo_to_stablehlo(hlo))
        main: Any = ir.SymbolTable(module.operation)["main"]
        types = main.type.results
        name = mlir.merge_mlir_modules(into.module, "hlo", module, dst_symtab=into.symbol_table)
        return func.CallOp(types, ir.FlatSymbolRefAttr.get(name), list(arguments)).results

    mlir.register_lowering(primitive, lower)
    return primitive.bind
