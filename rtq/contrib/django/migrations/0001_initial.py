from django.db import migrations, models
from django.db.models.functions import Now


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            "OutboxRow",
            [
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("key", models.CharField(max_length=32)),
                ("call", models.BinaryField()),
                ("task_id", models.TextField()),
                ("handler", models.TextField()),
                ("module", models.TextField()),
                ("debounce_key", models.CharField(max_length=64, default="")),
                ("namespace", models.TextField()),
                ("server", models.TextField()),
                ("database", models.TextField()),
                ("written_at", models.DateTimeField(db_default=Now())),
                ("error", models.TextField(default="")),
                ("retry_at", models.DateTimeField(null=True)),
            ],
            options={"db_table": "rtq_outbox", "default_permissions": ()},
        ),
    )
