"""What one bag of any network provides."""

from abc import abstractmethod
from typing import TypeVar

from tabgrove.arrays import Floats
from tabgrove.inputs.encoded_model import EncodedModel
from tabgrove.table.table import Table


class NeuralModel(EncodedModel):
    @abstractmethod
    def embed(self, table: Table) -> Floats:
        """Return what the network makes of each row before its last layer."""


Net = TypeVar("Net", bound=NeuralModel)
