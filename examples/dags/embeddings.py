"""Documents become about 800 chunks with 384-float embeddings, and go into an embedded ChromaDB.

It needs `pip install chromadb`, and no network. Trigger it with {"min_words": 100} to see a run with no chunks fail.
"""

import hashlib
import random

from airflow.configuration import AIRFLOW_HOME

import refpass

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2.11
    from airflow.decorators import dag, task

DIMENSIONS = 384
WORDS_IN_A_CHUNK = 50


def embed(texts: list[str]) -> list[list[float]]:
    """A STAND-IN, whose vectors mean nothing. A real model goes here:

    return SentenceTransformer("all-MiniLM-L6-v2").encode(texts).tolist()
    """
    return [[byte / 127.5 - 1 for byte in hashlib.shake_128(text.encode()).digest(DIMENSIONS)] for text in texts]


@dag(schedule=None, params={"documents": 100, "min_words": 10})
def embeddings():
    @task
    def validate(params=None) -> None:
        if params["documents"] < 1:
            raise ValueError("documents must be at least 1")

    @refpass.task(min_rows=1)
    def extract(params=None) -> list[dict]:
        """Made-up documents. Your files or API call go here."""
        rng, words = random.Random(0), ["task", "run", "queue", "table", "row", "store", "retry", "worker"]
        return [{"id": f"doc{n}", "text": " ".join(rng.choices(words, k=400))} for n in range(params["documents"])]

    @refpass.task(on_empty="fail")
    def transform(documents: list[dict], params=None) -> list[dict]:
        chunks = []
        for document in documents:
            words = document["text"].split()
            for start in range(0, len(words), WORDS_IN_A_CHUNK):
                if len(piece := words[start : start + WORDS_IN_A_CHUNK]) >= params["min_words"]:
                    chunks.append({"id": f"{document['id']}-{start}", "text": " ".join(piece)})
        vectors = embed([chunk["text"] for chunk in chunks])
        return [chunk | {"embedding": vector} for chunk, vector in zip(chunks, vectors, strict=True)]

    @refpass.task
    def load(chunks: list[dict]) -> int:
        import chromadb

        client = chromadb.PersistentClient(f"{AIRFLOW_HOME}/chroma", chromadb.Settings(anonymized_telemetry=False))
        if "chunks" in [collection.name for collection in client.list_collections()]:
            client.delete_collection("chunks")
        collection = client.create_collection("chunks", embedding_function=None)
        size = client.get_max_batch_size()
        for start in range(0, len(chunks), size):
            batch = chunks[start : start + size]
            collection.add(
                ids=[chunk["id"] for chunk in batch],
                documents=[chunk["text"] for chunk in batch],
                embeddings=[chunk["embedding"] for chunk in batch],
            )
        if collection.count() != len(chunks):
            raise ValueError(f"the collection has {collection.count()} of {len(chunks)} chunks")
        return collection.count()

    documents = extract()
    validate() >> documents
    load(transform(documents))


embeddings()
