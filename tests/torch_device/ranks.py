"""What each of two processes does in test_several.py."""

import copy
import sys

import torch
from torch import distributed, nn

import pumice.torch  # noqa: F401

rank = int(sys.argv[1])
distributed.init_process_group(init_method=sys.argv[2], rank=rank, world_size=2)
device = torch.device("vulkan", rank % torch.vulkan.device_count())
torch.vulkan.set_device(device)


def mine(count=2):
    return torch.full([count], rank + 1.0, device="vulkan")


x = mine()
distributed.all_reduce(x, group=distributed.new_group(backend="gloo"), async_op=True).wait()
assert x.tolist() == [3, 3]
distributed.broadcast(x := mine(), 1)
assert x.tolist() == [2, 2]
distributed.all_gather(parts := [mine(), mine()], mine())
assert torch.cat(parts).tolist() == [1, 1, 2, 2]
distributed.all_gather_into_tensor(x := mine(4), mine())
assert x.tolist() == [1, 1, 2, 2]
distributed.all_gather_object(objects := [None, None], f"rank {rank}")
assert objects == ["rank 0", "rank 1"]
x = mine()
for work in [distributed.irecv(x, 1 - rank), distributed.isend(mine(), 1 - rank)]:
    work.wait()
assert x.tolist() == [2 - rank] * 2
distributed.barrier()

for option in ("init_sync", "gradient_as_bucket_view", "find_unused_parameters", "static_graph"):
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    if option == "find_unused_parameters":
        alone.spare = nn.Parameter(torch.ones(3))
    shared = copy.deepcopy(alone).to(device)
    if rank:
        nn.init.zeros_(shared[0].weight)  # It gets the weights of rank 0.
    shared = nn.parallel.DistributedDataParallel(shared, **{option: True})
    for batch in torch.randn(3, 6, 2, 4, 4):
        for model, given in ((alone, batch), (shared, batch.chunk(2)[rank].to(device))):
            model.zero_grad()
            model(given).square().mean().backward()
            torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1).step()
    for ours, theirs in zip(shared.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs)
distributed.destroy_process_group()
