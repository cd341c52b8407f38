"""What the bags share that read a table through an `InputEncoder`."""

from typing import TYPE_CHECKING

from tabgrove.arrays import Ints
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.model.bags import BagModel


class EncodedModel(BagModel):
    if TYPE_CHECKING:  # it is a field of each subclass

        @property
        def encoder(self) -> InputEncoder: ...

    @property
    def number_slots(self) -> Ints:
        return self.encoder.number_slots
