from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True)),
                ("item", models.TextField()),
                ("receipt", models.TextField(default="")),
            ],
        ),
    )
