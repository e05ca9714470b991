"""Two ranks over gloo on loopback, each with a simulator."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import python

NAMES = (
    "a_parallel_model_trains_with_one_sum",
    "it_compiles_whole",
    "each_axis_can_be_cut",
    "sums_wait",
    "experts_are_cut_across_their_width",
    "convolutions_are_cut_across_images_and_channels",
    "what_cannot_be_sharded_is_refused",
)


@pytest.mark.slow
def test_two_ranks(tmp_path):
    def run(rank):
        code = f"from tests.integrations import ranks; ranks.run({rank}, {str(tmp_path / 'store')!r}, {NAMES})"
        return python(code, check=False, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")

    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(run, range(2)))
    assert [x.returncode for x in done] == [0, 0], "\n".join(x.stderr for x in done)
