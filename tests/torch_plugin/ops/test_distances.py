import math

import torch
from torch.nn import functional

from tests.torch_plugin.harness import check


def test_any_size():
    def distances(x, y):
        orders = (0, 1, 2, 2.5, math.inf)
        return [(torch.cdist(x, y, order), functional.pdist(y, order)) for order in orders]

    others = [(torch.randn(2, 30, 3), torch.randn(27, 3))]
    check(distances, torch.randn(2, 4, 3), torch.randn(5, 3), dynamic=[[1], [0]], others=others)


def test_close_points_far_from_the_origin():
    points = torch.randn(30, 3) + 1000
    check(lambda x: (functional.pdist(x), torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist")), points)


def test_similarity_to_nothing():
    check(functional.cosine_similarity, torch.tensor([[0.0, 0], [1e-9, 0], [3, 4]]), torch.tensor([[2.0]]))
