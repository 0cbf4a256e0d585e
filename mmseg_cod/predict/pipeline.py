"""Overlapping decoding and writing with inference, with a bounded number of items in memory."""

import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Input = TypeVar("Input")
Output = TypeVar("Output")
Result = TypeVar("Result")
_MAX_WORKER_COUNT = 4  # per pool: each worker holds an image at full size


@contextmanager
def _open_thread_pool(worker_count: int) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(min(worker_count, _MAX_WORKER_COUNT))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch_items(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Yield ``items``, while another thread produces the next one."""
    iterator = iter(items)
    with _open_thread_pool(1) as pool:
        future = pool.submit(list, islice(iterator, 1))
        while next_items := future.result():
            future = pool.submit(list, islice(iterator, 1))
            yield next_items[0]


def _infer_batch(infer: Callable[[list[Input]], Sequence[Output]], inputs: list[Input]) -> Sequence[Output | Exception]:
    """Bisect a batch that fails, such as one that exceeds the GPU's memory, so that only single items fail."""
    try:
        return infer(inputs)
    except Exception as error:
        if len(inputs) == 1:
            traceback.clear_frames(error.__traceback__)  # their locals hold the network's activations
            return [error]
    middle = len(inputs) // 2
    return [*_infer_batch(infer, inputs[:middle]), *_infer_batch(infer, inputs[middle:])]


def run_pipeline(
    items: Iterable[Item],
    read: Callable[[Item], Input],
    infer: Callable[[list[Input]], Sequence[Output]],
    write: Callable[[Item, Input, Output], Result],
    batch_size: int,
    writer_count: int,
) -> Generator[Future[Result], None, None]:
    """Yield one future per item, in order. It holds the result of ``write``, or the exception of any stage.

    ``infer`` runs in the calling thread, while thread pools read the next batch and write the previous one.
    With ``writer_count=1``, the calls of ``write`` are in order.
    """

    def write_item(item: Item, read_future: Future[Input], output: Any) -> Result:
        model_input = read_future.result()
        if isinstance(output, Exception):
            raise output
        return write(item, model_input, output)

    iterator = iter(items)
    pending_writes: deque[Future[Result]] = deque()
    with _open_thread_pool(batch_size) as readers, _open_thread_pool(writer_count) as writers:

        def submit_reads() -> list[tuple[Item, Future[Input]]]:
            return [(item, readers.submit(read, item)) for item in islice(iterator, batch_size)]

        next_batch = submit_reads()
        while batch := next_batch:
            inputs = [future.result() for _, future in batch if future.exception() is None]
            next_batch = submit_reads()
            outputs = iter(_infer_batch(infer, inputs) if inputs else ())
            while pending_writes:
                pending_writes[0].exception()  # waits
                yield pending_writes.popleft()
            for item, future in batch:
                output = next(outputs) if future.exception() is None else None
                pending_writes.append(writers.submit(write_item, item, future, output))
        for pending_write in pending_writes:
            pending_write.exception()
            yield pending_write
