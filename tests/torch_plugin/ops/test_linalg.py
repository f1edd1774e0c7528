import pytest
import torch
from torch import linalg

from onnxport import UnsupportedError
from tests.torch_plugin.harness import check


def matrices(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape)))


def of_square(x):
    positive = x @ x.mT + torch.eye(x.shape[-1])
    return (
        *(linalg.inv(x), linalg.solve(x[0], x), linalg.solve(x, x[0, 0]), linalg.det(x), linalg.slogdet(x)),
        *(linalg.cholesky(positive, upper=True), linalg.eigvalsh(x, "U"), linalg.matrix_exp(x.double() * 3)),
    )


def test_square_matrices_of_any_size():
    check(of_square, matrices(2, 4, 4), dynamic=True, others=[(matrices(3, 17, 17),), (matrices(2, 3, 3),)])


def test_rectangular_matrices_of_any_size():
    def factorise(x):
        return linalg.qr(x), linalg.lu(x), linalg.svdvals(x), linalg.pinv(x)

    check(factorise, matrices(2, 6, 4), dynamic=True, others=[(matrices(1, 20, 13),), (matrices(3, 5, 2),)])


def test_zero_on_the_diagonal_needs_pivoting():
    check(lambda x: (linalg.inv(x), linalg.det(x), x.logdet()), torch.eye(4)[[1, 2, 3, 0]])


def test_singular_matrices():
    def measure(x):
        infos = linalg.inv_ex(x).info, linalg.cholesky_ex(x).info
        return infos, linalg.slogdet(x), linalg.svdvals(x), linalg.pinv(x), linalg.eigh(x).eigenvalues, linalg.qr(x[1:])

    check(measure, torch.stack([torch.ones(3, 3), torch.zeros(3, 3), torch.tensor([2.0, 0, -2]).diag()]))


@pytest.mark.parametrize("function", [linalg.svd, linalg.eigh, linalg.eig])
def test_vectors_are_refused(function):
    with pytest.raises(UnsupportedError, match="arbitrary"):
        check(function, torch.eye(3), fallback=True)
