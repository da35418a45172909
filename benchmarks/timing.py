"""The device, and how a call is timed on it."""

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
INPUT_SETS = 16 if ON_GPU else 1  # on a GPU, more than its L2 cache holds


def in_turn(calls):
    """A function that makes each call, as Python would, and waits for the device."""

    def run():
        for call in calls:
            call()
        if ON_GPU:
            torch.cuda.synchronize()

    return run


def replayed(calls):
    """The same from a CUDA graph, which leaves out the cost of launching. On a CPU there is none to leave out."""
    if not ON_GPU:
        return in_turn(calls)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            in_turn(calls)()
    with torch.cuda.graph(graph, stream=stream):
        for call in calls:
            call()
    return in_turn([graph.replay])


MODES = {"graph": replayed, "eager": in_turn} if ON_GPU else {"eager": in_turn}
