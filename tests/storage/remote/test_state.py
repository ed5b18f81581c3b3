"""A state knows remote files as it knows those on disk."""

import numpy as np
import pytest

import fastload as fl

pytest.importorskip("botocore")


@pytest.mark.parametrize("count", [10, 10_000])
def test_state_moves_between_disk_and_bucket_without_a_request(server, count):
    for k in range(2):
        np.save(server.folder / f"b/{k}.npy", np.arange(count) + k)
    state = fl.open(str(server.folder / "b/*.npy")).batches(5).state_dict()
    batches = fl.open("s3://b/*.npy").batches(5)
    server.requests.clear()
    batches.load_state_dict(state)
    assert (batches.state_dict(), server.requests) == (state, [])
    with pytest.raises(ValueError, match="another order"):
        fl.open(["s3://b/1.npy", "s3://b/0.npy"]).batches(5).load_state_dict(state)
