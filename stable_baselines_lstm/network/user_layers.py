"""A user's own TensorFlow code inside the network: an extractor function or a Keras layer."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .parameters import constant
from .scope import Scope, entered
from .tensorflow_runtime import Tensor, tf


def call_extractor(scope: Scope, extractor: Callable[..., Tensor], images: Tensor, options: dict[str, Any]) -> Tensor:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "the cnn_extractor makes TensorFlow variables of its own, which would never be trained; build it from "
            "conv, linear and conv_to_fc of common.tf_layers, or pass a Keras layer as features_extractor"
        )

    with entered(scope), tf.variable_creator_scope(refuse):
        return scope.flatten(extractor(images, **options))


def instantiate(layer: Any) -> Any:
    """A Keras layer from a layer, its class, or a function that makes one."""
    made = layer() if callable(layer) and (isinstance(layer, type) or not hasattr(layer, "stateless_call")) else layer
    if not hasattr(made, "stateless_call"):
        raise TypeError(f"features_extractor is {layer!r}; expected a Keras layer, or a function that makes one")
    return made


def call_layer(scope: Scope, layer: Any, inputs: Any) -> Tensor:
    """The layer's variables only give the first values; the weights that it runs on are the network's."""
    if tf.executing_eagerly():
        layer(inputs)  # builds it, and the layers that it holds
    if layer.non_trainable_variables:
        names = ", ".join(variable.path for variable in layer.non_trainable_variables)
        raise ValueError(
            f"features_extractor has non-trainable state ({names}); expected none, since acting and learning must "
            "compute the same function. Use LayerNormalization in place of BatchNormalization, and no Dropout"
        )
    weights = [
        scope.weight(f"extractor/{index}/{variable.name}", tuple(variable.shape), _first_value(variable))
        for index, variable in enumerate(layer.trainable_variables)
    ]
    return scope.flatten(layer.stateless_call(weights, [], inputs)[0])


def _first_value(variable: Any) -> Any:
    return constant(np.asarray(variable.numpy()) if tf.executing_eagerly() else None)
