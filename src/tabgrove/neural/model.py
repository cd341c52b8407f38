"""What one bag of any network provides."""

from abc import abstractmethod
from typing import TYPE_CHECKING, TypeVar

from tabgrove.arrays import Floats, Ints
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.model.bags import BagModel
from tabgrove.table.table import Table


class NeuralModel(BagModel):
    if TYPE_CHECKING:  # it is a field of each subclass

        @property
        def encoder(self) -> InputEncoder: ...

    @property
    def number_slots(self) -> Ints:
        return self.encoder.number_slots

    @abstractmethod
    def embed(self, table: Table) -> Floats:
        """Return what the network makes of each row before its last layer."""


Net = TypeVar("Net", bound=NeuralModel)
