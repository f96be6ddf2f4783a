from project.queue import app

from shop.models import Order


@app.task
def write_receipt(order_id: int) -> None:
    order = Order.objects.get(id=order_id)
    order.receipt = f"Thank you for buying {order.item}."
    order.save()
