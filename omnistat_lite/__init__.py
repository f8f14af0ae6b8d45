"""omnistat-lite: what a batch job did with its hardware. Every submodule is internal."""

__version__ = "0.1.0"
