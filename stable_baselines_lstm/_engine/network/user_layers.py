"""A user's own TensorFlow code inside the network: an extractor function or a Keras layer."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..aliases import Arguments
from ..backends.tensorflow_runtime import Tensor, tf
from ..ops import ArrayTree
from ..parameters import Role, constant
from .scope import Scope, entered


def call_extractor(scope: Scope, extractor: Callable[..., Tensor], images: Tensor, options: Arguments) -> Tensor:
    def refuse(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(
            "the cnn_extractor makes TensorFlow variables of its own, which would never be trained; build it from "
            "conv, linear and conv_to_fc of common.tf_layers, or pass a Keras layer as features_extractor"
        )

    with entered(scope), tf.variable_creator_scope(refuse):
        return scope.flatten(extractor(images, **options))


def instantiate(layer: object) -> Any:
    """A Keras layer from a layer, its class, or a function that makes one."""
    made = layer() if callable(layer) and (isinstance(layer, type) or not hasattr(layer, "stateless_call")) else layer
    if not hasattr(made, "stateless_call"):
        raise TypeError(f"features_extractor is {layer!r}; expected a Keras layer, or a function that makes one")
    return made


def call_layer(scope: Scope, layer: Any, inputs: ArrayTree) -> Tensor:
    """The layer's variables only give the first values; the weights that it runs on are the network's."""
    if tf.executing_eagerly():
        layer(inputs)  # builds it, and the layers that it holds
        _refuse_changing_state(layer, inputs)

    def weight(within: Scope, name: str, variable: Any) -> Tensor:
        if "float" not in variable.dtype:  # a random generator's state, which nothing draws from
            return tf.zeros(variable.shape, variable.dtype)
        return within.weight(f"extractor/{name}/{variable.name}", tuple(variable.shape), _first_value(variable))

    trained = [weight(scope, str(index), one) for index, one in enumerate(layer.trainable_variables)]
    kept = scope.serving(Role.STATISTIC)
    frozen = [weight(kept, f"frozen{index}", one) for index, one in enumerate(layer.non_trainable_variables)]
    # Unlike `stateless_call`, this also applies the layer's own activity regulariser.
    values = zip([*layer.trainable_variables, *layer.non_trainable_variables], [*trained, *frozen], strict=True)
    with tf.keras.StatelessScope(list(values), collect_losses=True):
        features = layer(inputs)
        scope.penalties.extend(tf.reduce_sum(loss) for loss in layer.losses)
    return scope.flatten(features)


def _refuse_changing_state(layer: Any, inputs: ArrayTree) -> None:
    variables = layer.non_trainable_variables
    if not variables:
        return
    before = [variable.numpy() for variable in variables]
    _, after = layer.stateless_call(layer.trainable_variables, before, inputs, training=True)
    if names := [one.path for one, old, new in zip(variables, before, after, strict=True) if np.any(old != new)]:
        raise ValueError(
            f"features_extractor has non-trainable state that training changes ({', '.join(names)}); expected none, "
            "since acting and learning must compute the same function. Use LayerNormalization in place of "
            "BatchNormalization, and no Dropout"
        )


def _first_value(variable: Any) -> Any:
    return constant(np.asarray(variable.numpy()) if tf.executing_eagerly() else None)
