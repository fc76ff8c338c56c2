"""A griffe extension. A model's constructor and docstring derive from its config, so its source does not show them."""

import inspect

import griffe

import stable_baselines_lstm


class DerivedSignatures(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        if "config_class" not in cls.members or not hasattr(stable_baselines_lstm, cls.name):
            return
        model_class = getattr(stable_baselines_lstm, cls.name)
        cls.docstring = griffe.Docstring(model_class.__doc__, parent=cls, parser="google")
        parameters = inspect.signature(model_class.__init__).parameters.values()
        cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*map(_of, parameters))))
        for name in ("config_class", "policy_base", "trainer_class", "positional_settings"):
            cls.members.pop(name, None)


def _of(parameter: inspect.Parameter) -> griffe.Parameter:
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    return griffe.Parameter(parameter.name, kind=griffe.ParameterKind[parameter.kind.name.lower()], default=default)
