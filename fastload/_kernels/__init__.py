"""The compiled loops. Callers validate and allocate; kernels fill, without the GIL."""

try:
    from fastload._kernels import origin as origin
except ImportError as _error:
    raise ImportError(
        "fastload's compiled kernels are missing, so this is probably a source folder that was "
        "never built. Run `pip install -e .` in it, or start Python from another folder."
    ) from _error
