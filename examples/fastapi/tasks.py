import os
from uuid import UUID, uuid4

from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import rtq

app = rtq.App()
engine = create_async_engine(os.environ["DATABASE_URL"], pool_pre_ping=True)
Session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4)
    text: Mapped[str]
    words: Mapped[int | None]


@app.lifespan
async def database():
    yield
    await engine.dispose()


@app.task
async def count_words(id: UUID) -> None:
    async with Session.begin() as session:
        note = await session.get_one(Note, id)
        note.words = len(note.text.split())
