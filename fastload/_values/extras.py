"""pyarrow, which is imported only once it is needed."""

from typing import Any


def pyarrow() -> Any:
    try:
        import pyarrow
    except ModuleNotFoundError as error:
        message = 'Arrow and Parquet need the extra "arrow": pip install pyarrow'
        raise ModuleNotFoundError(message, name=error.name) from error
    return pyarrow
