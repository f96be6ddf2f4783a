"""The outbox: tasks that a transaction has committed, and that Redis may not have yet."""

from __future__ import annotations

from datetime import datetime

from django.db import models
from django.db.models.functions import Now


class OutboxRow(models.Model):
    id: models.BigAutoField[int, int] = models.BigAutoField(primary_key=True)
    key: models.CharField[str, str] = models.CharField(max_length=32)
    """Names the row's receipt in Redis. It is random, since a task's id may be used again."""
    call: models.BinaryField[bytes, bytes] = models.BinaryField()
    task_id: models.TextField[str, str] = models.TextField()
    handler: models.TextField[str, str] = models.TextField()
    module: models.TextField[str, str] = models.TextField()
    """The module that declares the handler. It is empty for a handler that is known by name."""
    debounce_key: models.CharField[str, str] = models.CharField(max_length=64, default="")
    """Equal for rows whose calls may replace each other by `debounce`. Otherwise it is empty."""
    namespace: models.TextField[str, str] = models.TextField()
    server: models.TextField[str, str] = models.TextField()
    """The address of Redis, with no password."""
    database: models.TextField[str, str] = models.TextField()
    """The alias that the row was written to. A worker ignores a replica's copy of the row."""
    written_at: models.DateTimeField[datetime, datetime] = models.DateTimeField(db_default=Now())
    error: models.TextField[str, str] = models.TextField(default="")
    retry_at: models.DateTimeField[datetime, datetime | None] = models.DateTimeField(null=True)

    class Meta:
        db_table = "rtq_outbox"
        default_permissions = ()

    def __str__(self) -> str:
        return f"task {self.task_id} ({self.handler})"
