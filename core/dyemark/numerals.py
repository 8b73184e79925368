"""Numbers as people type them. In much of the world, 20.000 is twenty thousand."""

import re
from typing import Annotated

from pydantic import BeforeValidator

GROUPED = re.compile(r"\+?[1-9]\d{0,2}(\.\d{3})+")


def _ungrouped(number: object) -> object:
    if isinstance(number, str) and GROUPED.fullmatch(number.strip()):
        raise ValueError("the point may separate thousands or decimals; write 1500 or 1.5, not 1.500")
    return number


UNGROUPED = BeforeValidator(_ungrouped)
Count = Annotated[int, UNGROUPED]
Quantity = Annotated[float, UNGROUPED]
"""Likelier to run into thousands than to need three decimals, which a price or a delta may."""
