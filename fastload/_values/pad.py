"""`Pad`: making a field of variable length dense as it is read."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from fastload._values.arrays import whole_number
from fastload._values.convert import Convert


@dataclass(frozen=True, init=False)
class Pad:
    """Fill a ragged field's rows up to one length. It goes wherever a `Convert` does.

    Without `size`, the length is that of the longest row in each batch, or in whatever else is
    read at once.

    Parameters
    ----------
    value
        What the rows are filled with. The result's dtype must be able to hold it.
    size
        The length of every row. A longer row is an error, unless `truncate`.
    multiple
        The length of the longest row is rounded up to a multiple of this.
    side
        Whether the filler comes on the "right" or on the "left".
    truncate
        Whether to keep only the first `size` values of a longer row.
    mask
        The name of a bool field to add, which is False for the filler. An unnamed column then
        becomes the field "data".
    convert
        A dtype or a `Convert` for the stored values. It doesn't scale `value`.

    Examples
    --------
    >>> rows = fl.Ragged([1, 2, 3, 4], [0, 3, 4])
    >>> fl.open(rows, convert=fl.Pad(-1))[:]
    array([[ 1,  2,  3],
           [ 4, -1, -1]])
    >>> fl.open(rows, convert=fl.Pad(multiple=4, side="left", mask="real"))[1:]
    {'data': array([[0, 0, 0, 4]]), 'real': array([[False, False, False,  True]])}
    """

    value: float
    size: int | None
    multiple: int
    side: Literal["right", "left"]
    truncate: bool
    mask: str | None
    convert: Convert | None

    def __init__(
        self,
        value: float = 0,
        *,
        size: int | None = None,
        multiple: int = 1,
        side: Literal["right", "left"] = "right",
        truncate: bool = False,
        mask: str | None = None,
        convert: Convert | DTypeLike | None = None,
    ) -> None:
        if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
            raise ValueError(f"value must be a number, not {value!r:.80}")
        size = None if size is None else whole_number("size", size, 1)
        multiple = whole_number("multiple", multiple, 1)
        if max(size or 0, multiple) >= 2**31:
            raise ValueError("size and multiple must be less than 2**31")
        if size is not None and size % multiple:
            raise ValueError(f"size is {size:,}, which is no multiple of {multiple:,}")
        if side not in ("right", "left"):
            raise ValueError(f'side is "right" or "left", not {side!r}')
        if truncate and size is None:
            raise ValueError("truncate needs the size that rows are cut to")
        if not isinstance(mask, str | None):
            raise ValueError(f"mask is the name of the field to add, not {mask!r}")
        if not isinstance(convert, Convert | None):
            convert = Convert(convert)
        vars(self).update(
            value=value.item() if isinstance(value, np.generic) else value,
            size=size,
            multiple=multiple,
            side=side,
            truncate=bool(truncate),
            mask=mask,
            convert=convert,
        )
