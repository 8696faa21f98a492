"""The routes."""

import asyncio
import json
import secrets
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, File, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.exception_handlers import http_exception_handler
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser

from ... import __version__
from ...model.familiarity import why_no_flag
from .. import pages
from . import uploads
from .worker import Job, Worker


class Row(BaseModel, extra="allow"):
    """A row of the command `predict`. With `top_k`, it also has `label_2`, `probability_2` and so on."""

    path: str = Field(description="The name that the file was sent with.")
    label: str | None
    probability: float | None
    error: str | None = Field(description="Why the file could not be read.")
    labels: list[str] | None = Field(None, description="The predicted tags, if the model gives several.")
    unfamiliar: bool | None = Field(description="Whether it is unlike the training images, if the model can tell.")


def build_app(worker: Worker, hosts: list[str]) -> FastAPI:
    """`hosts` are the names that a request may call this server by."""
    MultiPartParser.spool_max_size = uploads.MAX_BYTES  # so no upload is written to a temporary file
    app = FastAPI(
        title="Image classifier",
        version=__version__,
        redoc_url=None,
        max_body_size=uploads.MAX_BYTES,
        form_limits={"max_files": uploads.MAX_FILES},
        exception_handlers={400: bad_form},
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    predictor = worker.predictor

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        nonce = secrets.token_urlsafe()
        values = {"spec": predictor.spec, "noun": predictor.model.task.noun, "no_flag": why_no_flag(predictor.model)}
        values |= {"saved": predictor.saved, "nonce": nonce, "limits": uploads.LIMITS, "max_bytes": uploads.MAX_BYTES}
        policy = f"default-src 'self'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'"
        html = pages.render(Path(__file__).with_name("page.html"), values)
        return HTMLResponse(html.encode(errors="replace"), headers={"Content-Security-Policy": policy})

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It doesn't wait for the model."""
        return {"status": "ok"}

    @app.post("/predict", response_model=list[Row], responses={413: {"description": uploads.LIMITS}})
    async def predict(
        file: Annotated[list[UploadFile], File(description="A picture. Repeat the field for more.")],
        top_k: Annotated[int, Query(ge=1, description="How many of the likeliest classes to give.")] = 1,
        heatmaps: Annotated[bool, Query(description="Add `picture` and `heatmap`, as data URLs.")] = False,
    ) -> Response:
        """One row for each file, in their order. A file that can't be read has the reason in `error`."""
        job = Job(await run_in_threadpool(uploads.read, file), min(top_k, len(predictor.classes)), heatmaps)
        rows = await asyncio.wrap_future(worker.submit(job))
        return Response(json.dumps(rows), media_type="application/json")

    return app


async def bad_form(request: Request, error: HTTPException) -> Response:
    """Starlette's parser calls too many files a 400."""
    if error.detail.startswith("Too many files"):
        error = HTTPException(413, f"Too many files. {uploads.LIMITS}")
    return await http_exception_handler(request, error)
