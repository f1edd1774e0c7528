"""Parts of torch that torch.export cannot capture by itself."""

import pytest
import torch
from torch import distributions, nn
from torch.nn.utils import parametrizations, rnn

import onnxport
import onnxport_torch
from tests.torch_plugin.stand_ins.models import Using, exported, on_batches, op_types


def test_a_transformer_applies_whatever_mask_it_is_given():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1)
    model = Using(lambda encode, x, mask: encode(x, mask), encoder)
    causal = nn.Transformer.generate_square_subsequent_mask(3)
    calls = (torch.randn(2, 3, 4), causal), (torch.randn(2, 5, 4), torch.randn(5, 5))
    assert "If" not in op_types(exported(model, *calls, free=[[1], [0, 1]]))


def test_distributions_lose_their_argument_checks_only_in_the_file():
    prior = distributions.Normal(0.0, 2.0, validate_args=True)

    def score(x):
        choice, spread = distributions.Categorical(logits=x), distributions.Normal(x, x.exp(), validate_args=True)
        squashed = distributions.TransformedDistribution(spread, distributions.TanhTransform())
        return (
            choice.entropy(),
            choice.log_prob(x.argmax(1)),
            distributions.Independent(spread, 1).log_prob(x * 2),
            distributions.kl_divergence(spread, prior),
            distributions.Beta(x.exp(), 2.0).mean,
            distributions.Bernoulli(logits=x).entropy(),
            squashed.log_prob(x.tanh() / 2),
            prior.log_prob(x),
        )

    on_batches(Using(score), 3)
    with pytest.raises(ValueError, match="scale"):
        distributions.Normal(0.0, -1.0)


RAGGED = (torch.randn(3, 5, 2), torch.tensor([2, 4, 3])), (torch.randn(4, 7, 2), torch.tensor([7, 1, 5, 2]))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_packed_sequence_becomes_the_lengths_of_the_layer(kind):
    def encode(layer, x, lengths):
        y, state = layer(rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        whole = rnn.pad_packed_sequence(y, total_length=x.shape[1])[0]
        return rnn.pad_packed_sequence(y, batch_first=True, padding_value=-1.0), whole, state

    program = exported(Using(encode, kind(2, 3, 2, bidirectional=True)), *RAGGED, free=[[0, 1], [0]])
    assert op_types(program).count(kind.__name__) == 2
    assert "NonZero" not in op_types(program)


def test_lengths_may_be_a_list_and_the_total_length_a_constant():
    def encode(layer, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths.tolist(), batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(layer(packed)[0], total_length=8)[0]

    exported(Using(encode, nn.GRU(2, 2)), *RAGGED, free=[[0, 1], [0]])


def test_the_data_of_a_packed_sequence_can_be_worked_on():
    def encode(project, layer, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        packed.data.mul_(2)
        y, state = layer(rnn.PackedSequence(project(packed.data), *packed[1:]), x[None, :, 0])
        return y.data, y.batch_sizes, state, rnn.pad_packed_sequence(packed)[0]

    exported(Using(encode, nn.Linear(2, 2), nn.RNN(2, 2)), *RAGGED, free=[[0, 1], [0]])


@pytest.mark.parametrize("way", ["matrix_exp", "cayley", "householder"])
def test_an_orthogonal_weight_is_exported(way):
    layer = parametrizations.orthogonal(nn.Linear(3, 3), orthogonal_map=way)
    with torch.no_grad():
        layer.parametrizations.weight.original.add_(torch.randn(3, 3).tril(-1))
    on_batches(Using(lambda run, x: run(x), layer), 3, verify=True)


def test_an_op_on_a_weight_that_an_input_has_written_to_is_no_constant():
    def run(layer, x):
        weight = layer.weight.clone()
        weight[0] = x
        return weight.matrix_exp()

    with pytest.raises(onnxport.UnsupportedError, match="matrix_exp"):
        onnxport_torch.export(Using(run, nn.Linear(3, 3)), (torch.randn(3),), verify=False)


class Links(nn.Module):
    def __init__(self, matrix):
        super().__init__()
        self.register_buffer("matrix", matrix)
        self.attribute = matrix.clone()


@pytest.mark.parametrize("sparsen", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_products_with_a_sparse_weight(sparsen):
    def run(links, x):
        return torch.sparse.mm(links.matrix, x.T), links.attribute @ x[0], x[:, :3] @ links.matrix

    on_batches(Using(run, Links(sparsen(torch.randn(3, 4).relu()))), 4, verify=True)


def test_a_sparse_weight_is_never_made_dense():
    size = 100_000
    matrix = torch.sparse_coo_tensor(torch.randint(size, (2, 50)), torch.randn(50), (size, size))
    exported(Using(lambda links, x: torch.spmm(links.matrix.t(), x), Links(matrix)), (torch.randn(size, 2),))


def test_a_sparse_matrix_built_from_the_inputs():
    def spread(x, edges, weights):
        links = torch.sparse_coo_tensor(edges, weights, (x.shape[0], x.shape[0])).coalesce()
        return torch.sparse.mm(links * 2, x), links.to_dense()

    calls = [
        (torch.randn(nodes, 2), torch.randint(nodes, (2, edges)), torch.randn(edges))
        for nodes, edges in [(4, 6), (3, 20)]
    ]
    exported(Using(spread), *calls, free=[[0], [1], [0]])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (
            lambda x: torch.sparse.softmax(x.to_sparse(), 1).to_dense(),
            r"softmax on a sparse tensor\n  at .*test_shipped",
        ),
        (lambda x: x.to_sparse(), "returns a sparse tensor"),
    ],
)
def test_other_uses_of_sparse_tensors_are_named(use, message):
    with pytest.raises(onnxport.UnsupportedError, match=message):
        onnxport_torch.export(use, (torch.randn(3, 3),), verify=False)
