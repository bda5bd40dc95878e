from types import SimpleNamespace

import pytest

from wavetune._triton.timers import EventTimer


class Queue:
    """A GPU that works through what a host queues, and waits when there is nothing."""

    def __init__(self):
        self.host_us = self.gpu_us = 0

    def push(self, host_us, gpu_us):
        self.host_us += host_us
        self.gpu_us = max(self.gpu_us, self.host_us) + gpu_us

    def current_stream(self):
        return 0

    def Event(self, enable_timing):
        event = SimpleNamespace(at_us=0)

        def record(stream):
            self.push(2, 0)
            event.at_us = self.gpu_us

        def synchronize():
            self.host_us = max(self.host_us, event.at_us)

        event.record, event.synchronize = record, synchronize
        event.query = lambda: event.at_us <= self.host_us
        event.elapsed_time = lambda end: (end.at_us - event.at_us) / 1000
        return event


@pytest.mark.parametrize("launch_us", [20, 400])
def test_a_slow_launch_is_not_counted_as_device_time(launch_us):
    queue = Queue()
    runs = [
        SimpleNamespace(before=int, after=int, launch=lambda us=us: queue.push(launch_us, us))
        for us in (5, 50, 3000)
    ]
    timer = EventTimer(queue, lambda: queue.push(5, 80))
    assert timer.median_us(runs, 3) == pytest.approx([5, 50, 3000])
