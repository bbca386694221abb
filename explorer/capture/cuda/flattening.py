"""On a real GPU, each `flatten_parameters` call gives an RNN's weights one new storage.

It does so with `set_`, from C++, which no mode sees (aten/src/ATen/native/cudnn/RNN.cpp,
copy_weights_to_flat_buf_views). Many models make that call in every forward pass.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from explorer.capture import internals
from explorer.capture.tensors import Storages


@contextmanager
def keeping_leaves(rnn: nn.RNNBase, storages: Storages) -> Iterator[None]:
    """What is known of a weight is kept on its storage, so it must follow the weight.

    The call itself is not recorded: it would look like a use of new leaves without grad.
    """
    with internals.unobserved():
        homes = [(weight, storages.facts(weight)) for weight in rnn.parameters()]
        yield
        storages.rehouse(homes)
