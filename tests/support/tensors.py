"""Comparing tensors by name with PyTorch's, in fp64."""

# Relative to each tensor's largest element. The two sum in different orders, which costs 1e-16
# times a modest factor, while one operation or constant in fp32 would cost 1e-8.
TOLERANCE = 1e-10


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert ours[name].shape == expected.shape, name
        difference = (ours[name] - expected).abs().max().item()
        assert difference <= TOLERANCE * expected.abs().max().item(), name
