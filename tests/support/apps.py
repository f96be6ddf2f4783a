"""Several apps on one namespace, driven one step at a time."""

import rtq
from rtq._maintenance.scheduler import fire_due
from rtq._store import config, work
from rtq._store.schedules import Ticker


class Apps:
    """Plays the workers of several apps. The rig's own worker is gone."""

    def __init__(self, rig):
        self.rig = rig
        self._tickers = {}
        rig.run(work.leave("w"))
        rig.run(config.forget("app", "test"))

    def new(self, name, handlers=("job",), module="shared", is_named=True, **options):
        namespace = self.rig.link.namespace
        app = rtq.App("redis://unused", namespace=namespace, name=name if is_named else None)
        app._registry.started_with = name
        app._client.link = self.rig.link
        for handler in handlers:

            def function(*args): ...

            function.__module__ = module
            app.task(function, name=handler, **options)
        return app

    def start(self, worker, app, build="1", queues=None, before=None):
        manifest = app._registry.manifest("", "", commands=False, build=build)
        queues = queues or manifest.queues
        joined = self.rig.run(
            work.join(worker, manifest, queues=queues, slots=10, lease=30, before=before)
        )
        self._tickers[worker] = [Ticker(each, manifest.app) for each in manifest.schedules]
        self.rig.run(fire_due(self._tickers[worker]))
        return joined

    def declaring(self, worker, name, resources=(), **retention):
        app = self.new(name)
        for resource, options in dict(resources).items():
            app.resource(resource, **options)
        if retention:
            app.retention(**retention)
        self.start(worker, app)
        return app

    def stop(self, worker):
        self.kill(worker)
        self.rig.run(work.leave(worker))

    def kill(self, worker):
        del self._tickers[worker]

    def advance(self, seconds):
        """The workers that are left renew themselves, fire schedules, reap and tidy."""
        self.rig.advance(seconds)
        for worker, tickers in self._tickers.items():
            self.rig.beat(worker=worker)
            self.rig.run(fire_due(tickers))
        self.rig.reap()
        self.rig.tidy()

    def in_force(self, resource=None):
        found = self.rig.run(config.read())
        settings = found.retention + found.resources
        return {each.option: each.value for each in settings if each.resource == resource}

    def names(self):
        return [each.name for each in self.rig.run(config.read()).apps]
