"""Giving a fit's text columns a pretrained encoder."""

from dataclasses import replace

from tabgrove.errors import warn
from tabgrove.fitting.options import FitOptions
from tabgrove.runtime.threads import count_threads
from tabgrove.table.encoders import Encoder
from tabgrove.table.frames import Frame
from tabgrove.table.schema import Schema
from tabgrove.table.text import TextColumn

_TIME_SHARE = 0.7  # the most of a time limit that encoding may take


def with_encoder(schema: Schema, frame: Frame, options: FitOptions) -> Schema:
    if options.text_model is None:
        return schema
    texts = {
        position: column.texts_of(frame.column(schema.locate(frame)[position]))[0]
        for position, column in enumerate(schema.columns)
        if isinstance(column, TextColumn)
    }
    if not texts:
        warn(
            "text_model is not used, as no column is free text. Name one in column_kinds as 'text'."
        )
        return schema
    encoder, columns = Encoder.named(options.text_model), list(schema.columns)
    seconds = sum(encoder.seconds_for(own, count_threads(options.n_jobs)) for own in texts.values())
    if options.time_limit is not None and seconds > _TIME_SHARE * options.time_limit:
        warn(
            f"text_model is not used, as encoding these texts would take about {seconds:.0f} "
            f"seconds. To use it, give a time_limit of over {seconds / _TIME_SHARE + 1:.0f}."
        )
        return schema
    for position, own in texts.items():
        column = columns[position]
        assert isinstance(column, TextColumn)
        embeddings = encoder.embed(own, shows_progress=bool(options.verbose))
        columns[position] = column.with_meaning(encoder, embeddings)
    return replace(schema, columns=columns)
