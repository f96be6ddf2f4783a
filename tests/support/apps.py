"""Several apps on one namespace, driven one step at a time."""

import rtq
from rtq._store import config, ticks, work


class Apps:
    """Plays the workers of several apps. The rig's own worker is gone."""

    def __init__(self, rig):
        self.rig = rig
        self._workers = set()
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
        self._workers.add(worker)
        self.rig.run(ticks.declare(manifest.schedules, manifest.app))
        self.rig.fire()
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
        self._workers.remove(worker)

    def advance(self, seconds):
        """The workers that are left renew themselves, fire schedules, reap and tidy."""
        self.rig.advance(seconds)
        for worker in self._workers:
            self.rig.beat(worker=worker)
        if self._workers:
            self.rig.fire()
        self.rig.reap()
        self.rig.tidy()

    def in_force(self, resource=None):
        found = self.rig.run(config.read())
        settings = found.retention + found.resources
        return {each.option: each.value for each in settings if each.resource == resource}

    def names(self):
        return [each.name for each in self.rig.run(config.read()).apps]
