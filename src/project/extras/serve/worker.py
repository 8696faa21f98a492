"""One thread runs the model. The requests that came in meanwhile share its next batch."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue

from ...data.pictures import formats
from ...errors import InputError
from ...model import heatmaps
from ...predict import Prediction, Predictor
from .. import pages
from .uploads import Upload

Row = dict[str, object]


@dataclass
class Job:
    uploads: list[Upload]
    top_k: int
    wants_heatmaps: bool
    rows: Future[list[Row]] = field(default_factory=Future)


class Worker:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.waiting = SimpleQueue[Job]()

    def submit(self, job: Job) -> Future[list[Row]]:
        self.waiting.put(job)
        return job.rows

    def work(self) -> None:
        """Answer the next batch, if one comes soon. On Windows, an endless wait would ignore Ctrl-C."""
        with suppress(Empty):
            self.answer(self.next_jobs())

    def next_jobs(self) -> list[Job]:
        """It waits for the first job only, so a lone request is never delayed."""
        jobs, batch_size = [self.waiting.get(timeout=0.5)], self.predictor.spec.eval_batch_size
        while not self.waiting.empty() and sum(len(job.uploads) for job in jobs) < batch_size:
            jobs.append(self.waiting.get())
        return [job for job in jobs if job.rows.set_running_or_notify_cancel()]

    def answer(self, jobs: list[Job]) -> None:
        files = [upload.data for job in jobs for upload in job.uploads]
        try:
            predictions = self.predictor.stream(files, max((job.top_k for job in jobs), default=1))
            for job in jobs:
                job.rows.set_result([self.row(job, upload, next(predictions)) for upload in job.uploads])
        except Exception as error:  # the requests report it, and this thread goes on
            for job in jobs:
                if not job.rows.done():
                    job.rows.set_exception(error)

    def row(self, job: Job, upload: Upload, prediction: Prediction) -> Row:
        if name := formats.FOREIGN_BY_SUFFIX.get(formats.suffix_of(upload.name)):
            prediction = Prediction(None, error=formats.unsupported(name))
        row = self.predictor.row(replace(prediction, path=upload.name), job.top_k)
        return row | self.pictures(upload) if job.wants_heatmaps and not prediction.error else row

    def pictures(self, upload: Upload) -> Row:
        """The picture as the net sees it, which a browser can show whatever the file was, and its heat map."""
        ((_, _, pixels),) = self.predictor.batches(upload.data)
        try:
            heat = heatmaps.heat(self.predictor.model, self.predictor.spec.normalise(pixels))[0]
            heatmap = pages.thumbnail(heatmaps.overlay(pixels[0], heat))
        except InputError:  # this net has none
            heatmap = None
        return {"picture": pages.thumbnail(pixels[0].cpu().numpy()), "heatmap": heatmap}
