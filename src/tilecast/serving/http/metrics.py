"""What /metrics gives, in Prometheus' format."""

from collections.abc import Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from tilecast.serving.http.models import Models

_SECONDS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600


class Metrics(Collector):
    def __init__(self, models: Models) -> None:
        self._engines = {name: model.engine for name, model in models.all.items()}
        self._registry = registry = prometheus.CollectorRegistry()
        self.requests = prometheus.Counter(
            "tilecast_requests", "Requests that have ended", ["route", "status"], registry=registry
        )
        self.seconds, self.first_event = (
            prometheus.Histogram(name, meaning, ["route"], registry=registry, buckets=_SECONDS)
            for name, meaning in [
                ("tilecast_request_seconds", "Time to the end of an answer"),
                ("tilecast_first_token_seconds", "Time to the first event of a stream"),
            ]
        )
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)

    def response(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator[Metric]:
        by = ["model"]
        pending = GaugeMetricFamily("tilecast_pending_requests", "Waiting or running", labels=by)
        running = GaugeMetricFamily("tilecast_running_generations", "In the batch", labels=by)
        preemptions = CounterMetricFamily("tilecast_preemptions", "For a full KV cache", labels=by)
        updates = CounterMetricFamily("tilecast_weight_updates", "That succeeded", labels=by)
        tokens = CounterMetricFamily("tilecast_tokens", "Read or made", labels=[*by, "kind"])
        for name, engine in self._engines.items():
            pending.add_metric([name], len(engine.admission))
            updates.add_metric([name], engine.weight_updates)
            if scheduler := getattr(engine.pipeline, "scheduler", None):
                running.add_metric([name], len(scheduler.running))
                preemptions.add_metric([name], scheduler.preemptions)
            for kind, count in engine.batcher.tokens.items() if engine.batcher else ():
                tokens.add_metric([name, kind], count)
        yield from (pending, running, preemptions, updates, tokens)
