from contextlib import asynccontextmanager
from uuid import UUID

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from tasks import Base, Note, Session, count_words, engine


@asynccontextmanager
async def lifespan(api):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


class NewNote(BaseModel):
    text: str


@api.post("/notes", status_code=201)
async def add_note(new: NewNote):
    async with Session.begin() as session:
        session.add(note := Note(text=new.text))
    await count_words.aenqueue(note.id)  # After the commit, so that the worker finds the row.
    return {"id": note.id}


@api.get("/notes/{id}")
async def show_note(id: UUID):
    async with Session() as session:
        if not (note := await session.get(Note, id)):
            raise HTTPException(404)
        return {"text": note.text, "words": note.words}
