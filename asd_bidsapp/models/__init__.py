"""Classifiers and model presets. A model is a feature extractor, transforms and a classifier."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"linear": ["Logistic", "Ridge"], "model": ["Model", "Transform"]}
)
