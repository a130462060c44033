"""An argument with its references replaced by their data, in the type that its annotation asks for."""

import time
from collections.abc import AsyncIterator, Callable, Generator, Hashable, Iterator
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from itertools import chain, repeat, starmap
from typing import Any, NamedTuple, TypeVar

from refpass import formats
from refpass.errors import ConfigError, EmptyData, LossyValue, NotATable, about
from refpass.filters.read import Read
from refpass.filters.selection import Selection, nothing_to_select, select_in_memory
from refpass.handoff import annotations, contracts, convert, from_files, incoming, outline, validating
from refpass.handoff.annotations import AS_STORED, ArgumentSpec, Scan, Shape
from refpass.handoff.incoming import FanIn
from refpass.handoff.resolver import Resolver
from refpass.handoff.results import summary
from refpass.reference import Ref, is_inline, is_ref
from refpass.storage import threads
from refpass.storage.store import log
from refpass.transfer import inline
from refpass.transfer.batches import is_byte_chunks, put_back
from refpass.transfer.copies import Copies
from refpass.transfer.files import FILE
from refpass.transfer.reading import StoredValue
from refpass.values import buffers, classes, kinds, models, rebuilding, registry, tables, walk

_WORKERS = 16
_Result = TypeVar("_Result")


class _Rows(NamedTuple):
    """The selected rows of one result."""

    pieces: list[Any]
    labels: list[Hashable]  # its columns, which records that are left after a filter may not all have


class Receiver:
    """Resolves one argument. A value is one result, stored or in memory, or a container of several."""

    def __init__(
        self,
        subject: str,
        resolver: Resolver,
        copies: Copies | None = None,
        *,
        strict: bool = False,
        store: Callable[[Any], Ref] | None = None,
        mode: classes.Mode = classes.Mode.ANNOTATED,
    ) -> None:
        """Without `strict`, a value that cannot meet a loose annotation keeps its own type, with a warning.

        `store` makes a file of a small value whose reference is asked for.
        """
        self._subject, self._resolver, self._strict, self._store = subject, resolver, strict, store
        self._copies, self._mode = copies or Copies(), mode
        self._refs_read: list[Ref] = []
        self._scanned_rows: dict[int, int] = {}  # by the id of a lazy table
        self._joined: Selection | None = None  # for the rows of several results, where some may lack a column

    def receive(self, value: Any, spec: ArgumentSpec, *, logged: bool = True) -> Any:
        started = time.monotonic()
        annotated = [cls for option in (spec, *spec.alternatives) for cls in rebuilding.classes_in(option.hint)]
        is_early = bool(annotated) and any("release" not in ref for ref in incoming.references(value))
        with (
            about(self._subject),
            classes.wanting(self._mode, annotated),
            rebuilding.records_of(an_early_release=is_early),
        ):
            _refuse_none(value, spec)
            if spec.read.narrows and spec.joins_rows and not spec.alternatives and incoming.is_several(value):
                self._joined = Selection(spec.read, is_stream=True)
            data = self._resolve(value, spec)
            is_streamed = isinstance(data, Iterator) and data is not value and not buffers.is_file_class(type(data))
            is_streamed = is_streamed and not (spec.scan and spec.is_met_by(data))
            if is_streamed:
                data = self._start(data, spec)
            elif not spec.is_reference and data is not None:
                is_result = bool(self._refs_read) or isinstance(value, FanIn)
                self._finish(self._count_rows(value, data, spec), spec, may_warn=is_result)
        if self._refs_read and logged:
            verb = "Streaming" if is_streamed else "Read"
            log.info("%s %s: %s", verb, self._subject, summary(self._refs_read, started))
        return data

    def _count_rows(self, value: Any, data: Any, spec: ArgumentSpec) -> int:
        if id(data) in self._scanned_rows:
            return self._scanned_rows[id(data)]
        refs = [each for each in incoming.as_several(value) if is_ref(each)] if buffers.is_path(data) else []
        if refs and not any(map(from_files.is_file_or_folder, refs)):  # a file of rows
            return sum(ref["row_count"] for ref in refs)
        if spec.read.min_rows and outline.holds_tables(data) and (inside := walk.find(data, _is_table_of_rows)):
            return sum(map(tables.count_rows, inside))
        if spec.read.min_rows and (paths := walk.leaves_if_all(data, buffers.is_path)):
            return sum(map(buffers.count_files, paths))
        return tables.count_entries(data)

    def _resolve(self, value: Any, spec: ArgumentSpec) -> Any:
        if value is None:
            return None
        if isinstance(value, FanIn):
            value = FanIn(result for result in value if result is not None)
        spec = spec.for_type(incoming.type_of(value))
        if spec.is_reference:
            if spec.read.narrows:
                raise ConfigError("Read cannot select from a reference. Annotate the data's type, or remove Read.")
            return list(map(self._as_reference, value)) if isinstance(value, FanIn) else self._as_reference(value)
        if spec.selects_rows and incoming.are_single_records(value):  # so that Read sees them as one list
            value = self._resolve(list(value), AS_STORED)
        if is_ref(value) and "registered" in value and not (spec.shape is Shape.PATH and not value.get("nested")):
            return self._resolve_loaded(
                self._load_registered(value, spec.read), spec.with_read(replace(spec.read, columns=None, filters=None))
            )
        if is_ref(value) and "fields_of" in value:
            return self._model_with_parts(value, spec)
        if is_ref(value) and value.get("nested"):
            return self._resolve(self._open(value).whole(), spec)
        return self._resolve_loaded(value, spec)

    def _as_reference(self, value: Any) -> Any:
        if self._store is None or outline.refs(value):
            return value
        with classes.wanting(classes.Mode.IMPORTED):
            return self._store(self._resolve(value, AS_STORED))

    def _model_with_parts(self, ref: Ref, spec: ArgumentSpec) -> Any:
        """A model that holds tables or files. Each is read as the annotation of its field asks, if a dict is wanted."""
        with registry.without_loading():
            keys = list(self._resolver.resolve(ref).whole())
        if (cls := models.class_to_restore(ref["fields_of"], keys)) is None:
            record = self._open(ref).whole()
            return self._resolve({key: record[key] for key in keys if key != models.STATE}, spec)
        with classes.exactly():
            record = self._as_stored(self._open(ref).whole(), AS_STORED.with_read(spec.read))
        model = models.restore(cls, record, models.unset_among(keys, ref["fields_of"]))
        return self._as_annotated(model, spec)

    def _load_registered(self, ref: Ref, read: Read) -> Any:
        registry.named(ref["registered"])  # before anything is fetched
        stored = {name: field for name, field in ref.items() if name != "registered"}
        with classes.exactly():
            data = self._resolve(stored, AS_STORED.with_read(read))
        return registry.load(registry.Dumped(ref["registered"], ref.get("class_name", ""), data))

    def _resolve_loaded(self, value: Any, spec: ArgumentSpec) -> Any:
        by_shape = {
            Shape.TABLE: self._as_table,
            Shape.LIST: self._as_list,
            Shape.ITERATOR: self._as_stream,
            Shape.RECORD: self._as_record,
            Shape.BYTES: self._as_bytes,
            Shape.PATH: self._as_path,
        }
        try:
            data = by_shape.get(spec.shape, self._as_stored)(value, spec)
        except NotATable:
            if self._strict or spec.needs_tables:
                raise
            data = self._as_stored(value, AS_STORED.with_read(spec.read))
        if (spec.is_data or is_ref(value)) and not spec.is_met_by(data):
            self._unmet(data, spec)
        return data

    def _unmet(self, data: Any, spec: ArgumentSpec) -> None:
        fact = f"a {tables.type_of(data)} cannot become a {getattr(spec.origin, '__name__', spec.origin)}"
        if self._strict or not spec.is_loose:
            raise LossyValue(f"{fact}. Ask for another type, or for none to get the stored one.")
        remedy = "Correct the annotation" + (", or use refpass.Ref for the reference" if spec.origin is dict else "")
        log.warning("%s: %s, so it stays as it is. %s.", self._subject, fact, remedy)

    def _as_stored(self, value: Any, spec: ArgumentSpec) -> Any:
        """The type that the producer returned, with any models that the annotation names built again."""
        if isinstance(value, FanIn):
            return self._each(value, lambda _, result: self._member(result, AS_STORED.with_read(spec.read)))
        if is_ref(value) and (from_files.is_file_or_folder(value) or "buffer" in value):
            _refuse_selection(spec)
            stored = self._open(value)
            data = buffers.build_buffer(stored.whole(), value) if "buffer" in value else self._copies.of(stored)
        elif is_ref(value) and value.get("type") == Scan.POLARS.value:
            data = self._scanned([value], annotations.lazy_frame(spec.read))
        elif is_ref(value):
            data = self._open(value).whole(spec.read)
        elif incoming.has_refs(value):
            if spec.read.narrows and not incoming.may_hold_rows(value):
                raise nothing_to_select()
            members = self._each(value, lambda key, each: self._annotated_member(each, spec.member(key)))
            return rebuilding.rebuild(walk.with_members(value, members), spec.hint)
        else:
            (data,) = self._rows(value, spec.read).pieces
        return self._as_annotated(data, spec)

    def _as_annotated(self, data: Any, spec: ArgumentSpec) -> Any:
        """A value that was read whole, such as a dict of records, with the tables, `Read`s and models named in it."""
        if spec.asks_of_members:

            def obeyed(key: object, member: Any) -> Any:
                wanted = spec.without_read.member(key)
                is_a_cell = type(member) in walk.JSON_SCALARS and not wanted.needs_tables
                return self._annotated_member(member, wanted) if wanted.asks_for_rows and not is_a_cell else member

            if models.is_model(type(data)):
                data = models.with_fields(
                    data, {name: obeyed(name, each) for name, each in models.fields(data).items()}
                )
            elif walk.is_container(type(data)):
                data = walk.with_members(data, starmap(obeyed, walk.items(data)))
        return rebuilding.rebuild(data, spec.hint)

    def _as_path(self, value: Any, spec: ArgumentSpec) -> Any:
        if type(value) is list and not incoming.has_refs(value):  # so that its size makes no difference
            value = inline.write(value)
        results = incoming.as_several(value)
        is_rows = bool(results) and all(incoming.is_one_value(each) and incoming.has_rows(each) for each in results)
        if not is_rows and not (is_ref(value) and from_files.has_file_form(value)):
            return self._as_stored(value, spec)
        _refuse_selection(spec)
        if is_rows:
            return from_files.plain_copy(list(map(self._open, results)), self._copies)
        return self._copies.of(self._open(value))

    def _as_bytes(self, value: Any, spec: ArgumentSpec) -> Any:
        if is_ref(value) and value.get("type") in ("bytes", FILE):
            return self._open(value).whole(spec.read)
        data = self._as_stored(value, spec)
        return b"".join(data) if is_byte_chunks(data) else data

    def _as_record(self, value: Any, spec: ArgumentSpec) -> Any:
        if (
            is_ref(value)
            and value.get("type") == FILE
            and formats.by_suffix().get(from_files.suffix_of(value)) == formats.JSON
        ):
            (value,) = self._rows(value, spec.read).pieces
            return self._as_annotated(value, spec)
        return self._as_stored(value, spec)

    def _as_table(self, value: Any, spec: ArgumentSpec) -> Any:
        if not spec.scan or spec.scan is Scan.POLARS or not spec.is_met_by(value):
            return self._converted_to_table(value, spec)
        _refuse_selection(spec)  # it is a relation or the like already, as in a unit test
        return value

    def _converted_to_table(self, value: Any, spec: ArgumentSpec) -> Any:
        for result in value if incoming.is_several(value) else ():
            _refuse_none(result, spec)
        results = [result for result in incoming.as_several(value) if result is not None]
        if spec.scan and (spec.scan is not Scan.POLARS or incoming.has_refs(results)) and results:
            return self._scanned(list(map(self._as_rows, results)) if incoming.is_several(value) else results, spec)
        if not incoming.is_several(value):
            rows = self._rows(value, spec.read)
            return convert.to_table(rows.pieces, spec, rows.labels)
        found = self._each(results, lambda _, result: self._rows(self._as_rows(result), spec.read))
        pieces = [[piece] if isinstance(piece, dict) else piece for rows in found for piece in rows.pieces]
        labels = dict.fromkeys(chain(spec.read.columns or (), *(rows.labels for rows in found)))
        return convert.to_table(pieces, spec, list(labels))

    def _as_rows(self, result: Any) -> Any:
        """Among several results, a record or a named tuple is one row."""
        if incoming.is_one_value(result) and result.get("type") in ("dict", "object"):
            result = self._open(result).whole()
        is_one_row = models.is_record(result) or walk.is_named_tuple(type(result))
        return [result] if is_one_row and not incoming.has_refs(result) else result

    def _scanned(self, results: list[Any], spec: ArgumentSpec) -> Any:
        """The rows of all results as a lazy table. They go to the local disk a batch at a time."""
        from refpass.handoff import scans
        from refpass.values.spool import Spool

        assert spec.scan is not None
        folder = self._copies.folder_for_a_scan()
        spool, kind = Spool(folder), kinds.named(str(spec.table_type))
        for result in results:
            for batch, labels in self._batches(result, spec.read):
                spool.add(kind.to_arrow(convert.joined([batch], kind.name, labels)))
        if spool.schema.names:
            table = validating.validated(scans.of_spool(spool, spec.scan, folder), spec)
        else:
            table = convert.to_table([[{}] * spool.rows], spec)
        self._scanned_rows[id(table)] = spool.rows
        return table

    def _batches(self, result: Any, read: Read) -> Iterator[tuple[Any, list[Hashable]]]:
        """One result's selected rows in constant memory, each batch with the labels of its columns."""
        if not incoming.is_one_value(result) or not result["row_count"]:
            pieces, labels = self._rows(result, read)
            yield from ((piece, labels) for piece in pieces)
            return
        stored = self._open(result)
        selection = stored.select(read, self._joined)
        is_file = from_files.is_file_or_folder(result)
        for batch in from_files.pieces(stored, selection) if is_file else stored.batches(selection):
            yield batch, selection.labels

    def _as_list(self, value: Any, spec: ArgumentSpec) -> Any:
        item = spec.member()
        if incoming.is_several(value):
            found = self._list_of_several(list(value), spec)
            return tuple(found) if type(value) is tuple and spec.origin is not list else found
        if incoming.is_data_file(value) and item.shape is not Shape.PATH:
            return self._resolve(self._data_in_file(value, spec.read), spec.without_read)
        if incoming.has_rows(value) and item.is_table:
            pieces, labels = self._rows(value, item.read)
            if type(pieces[0]) is not list:
                return [convert.to_table([piece], item) for piece in pieces]
            if all(map(tables.has_rows, chain(*pieces))):  # each item is a table already, or a list of records
                return [convert.to_table([each], item) for each in chain(*pieces)]
            return [convert.to_table(pieces, item, labels)]
        if incoming.has_rows(value):
            read = spec.read if item.takes_rows else item.read
            lists = [convert.to_list(piece, item) for piece in self._rows(value, read).pieces]
            return self._as_annotated(lists[0] if len(lists) == 1 else list(chain(*lists)), spec)
        data = self._as_stored(value, spec)
        return list(data) if spec.origin is list and isinstance(data, tuple | set | frozenset) else data

    def _data_in_file(self, ref: Ref, read: Read) -> Any:
        pieces = self._rows(ref, read).pieces
        return tables.join(pieces, tables.kind_of(pieces[0])) if pieces[1:] else pieces[0]

    def _list_of_several(self, results: list[Any], spec: ArgumentSpec) -> list[Any]:
        """The rows of all results if the annotation names rows, and else an item for each result."""
        item = spec.member()
        if item.shape is Shape.PATH:
            results = incoming.one_for_each_file(results)
        if item.is_open or item.shape not in (Shape.RECORD, Shape.OTHER):
            return self._each(results, lambda _, result: self._annotated_member(result, item))

        def rows_of(_: object, result: Any) -> Any:
            wanted = spec
            # Whether these two have rows shows only when they are read.
            if item.is_record and incoming.is_data_file(result):
                result, wanted = self._data_in_file(result, spec.read), spec.without_read
            elif is_ref(result) and "registered" in result:
                result, wanted = self._member(result, AS_STORED.with_read(spec.read)), spec.without_read
            if wanted.selects_rows:
                result = self._as_rows(result)
            return (
                self._member(result, wanted) if incoming.has_rows(result) else [self._member(result, wanted.member())]
            )

        return list(chain(*self._each(results, rows_of)))

    def _as_stream(self, value: Any, spec: ArgumentSpec) -> Any:
        """A stream is read while the task's function runs, and must still know which classes were asked for."""
        item = spec.member()
        if item.read.min_rows is not None:
            raise ConfigError("min_rows counts the rows of a whole stream. Put Read around the Iterator.")
        items = self._as_iterator(value, spec)
        if not isinstance(items, Generator) or items is value:
            return items
        if item.asks_of_members:
            items = (self._as_annotated(each, item) for each in items)
        return map(copy_context().run, repeat(items.__next__))

    def _as_iterator(self, value: Any, spec: ArgumentSpec) -> Any:
        item = spec.member()
        if item.shape is Shape.PATH and (incoming.is_several(value) or incoming.has_rows(value)):
            return self._items(incoming.one_for_each_file(list(value) if incoming.is_several(value) else [value]), item)
        if not incoming.is_several(value):
            is_iterable = (is_ref(value) and not is_inline(value)) or incoming.has_rows(value)
            return self._items([self._source(value, item)], item) if is_iterable else self._as_stored(value, spec)
        results = incoming.flattened(value) if item.is_table or item.is_record else value
        if item.is_record and item.read.narrows:
            results = map(self._as_rows, results)
        sources = [self._source(result, item) for result in results]
        if item.is_open:  # one item for each result
            return (s.whole(item.read) if isinstance(s, StoredValue) else self._resolve(s, item) for s in sources)
        return self._items(sources, item)

    def _source(self, result: Any, item: ArgumentSpec) -> Any:
        """Stores are opened before the task's function runs, and the data is read while it does."""
        is_whole = item.is_reference or item.shape is Shape.PATH
        is_file_as_it_is = (
            is_ref(result) and item.is_open and (from_files.is_file_or_folder(result) or "buffer" in result)
        )
        return self._open(result) if incoming.is_one_value(result) and not (is_whole or is_file_as_it_is) else result

    def _items(self, sources: list[Any], item: ArgumentSpec) -> Iterator[Any]:
        for source in sources:
            if not isinstance(source, StoredValue):
                data = self._resolve(
                    source, item if item.is_reference or item.shape is Shape.PATH else AS_STORED.with_read(item.read)
                )
                yield from convert.to_items(data, item)
                continue
            if source.ref["type"] == FILE and item.shape is Shape.BYTES:
                yield from from_files.byte_chunks(source)
                continue
            selection = source.select(item.read, self._joined)
            is_file = from_files.is_file_or_folder(source.ref)
            for batch in from_files.pieces(source, selection) if is_file else source.batches(selection):
                if tables.count_rows(batch) or not item.read.filters:
                    if item.is_table and type(batch) is list:
                        batch = convert.to_table([batch], item, selection.labels)
                    yield from convert.to_items(batch, item)
                del batch

    def _member(self, value: Any, spec: ArgumentSpec) -> Any:
        """Read options are for the tables in a container, not for the scalars beside them."""
        if spec.is_table:
            _refuse_none(value, spec)
        return self._resolve(value, spec if incoming.may_hold_rows(value) else spec.without_read)

    def _annotated_member(self, value: Any, spec: ArgumentSpec) -> Any:
        """`spec` is the member's own annotation, which may have a `min_rows`."""
        data = self._member(value, spec)
        if spec.read.min_rows and data is not None and not spec.is_stream:
            self._enforce_rows(self._count_rows(value, data, spec), spec, may_warn=False)
        return data

    def _rows(self, result: Any, read: Read) -> _Rows:
        if incoming.is_one_value(result):
            stored = self._open(result)
            selection = stored.select(read, self._joined)
            if from_files.is_file_or_folder(result):
                return _Rows(list(from_files.pieces(stored, selection)), selection.labels)
            pieces = stored.pieces(selection)
            labels_if_empty = [] if result["row_count"] else [name for name, _ in result.get("schema", ())]
            return _Rows(pieces, selection.labels or list(labels_if_empty))
        if incoming.has_refs(result):
            return _Rows([self._resolve(result, AS_STORED.with_read(read))], [])
        if not read.narrows:
            return _Rows([result], [])
        selection = Selection(read, joined=self._joined)
        selected = select_in_memory(result, selection)
        selection.finish()
        return _Rows([selected], selection.labels)

    def _open(self, ref: Any) -> StoredValue:
        stored = self._resolver.resolve(ref)
        if not is_inline(stored.ref):
            self._refs_read.append(stored.ref)
        return stored

    def _each(self, container: Any, work: Callable[[Any, Any], _Result]) -> list[_Result]:
        """`work(key, member)` for each member. Those that are references are fetched on threads."""
        members = list(walk.items(container))
        stored = [n for n, (_, member) in enumerate(members) if is_ref(member)]
        for n in stored:  # on this thread, where Airflow can be asked for a connection
            with suppress(Exception):  # the error comes again if the member is really read
                self._resolver.resolve(members[n][1])
        fetched = threads.each(lambda n: work(*members[n]), stored, _WORKERS)
        done = dict(zip(stored, fetched, strict=True))
        return [done[n] if n in done else work(*member) for n, member in enumerate(members)]

    def _start(self, items: Iterator[Any], spec: ArgumentSpec) -> Any:
        """The first item is read now, so that data that is gone fails the task before its function is called."""
        first = []
        with suppress(StopIteration):
            first.append(next(items))
        are_rows_known = not spec.read.filters and not any(map(from_files.is_file_or_folder, self._refs_read))
        if self._refs_read and are_rows_known:
            self._enforce_rows(sum(ref["row_count"] for ref in self._refs_read), spec, may_warn=False)
        if first:
            items = self._counted(put_back(first, items), spec)
        else:
            self._finish(0, spec, may_warn=True)
            items = iter(())
        return _asynchronous(items) if spec.is_async_stream else items

    def _counted(self, items: Iterator[Any], spec: ArgumentSpec) -> Iterator[Any]:
        rows, items_are_batches = 0, spec.member().takes_rows or spec.member().is_open
        with about(self._subject):
            for item in items:
                rows += tables.count_rows(item) if items_are_batches and tables.has_rows(item) else 1
                yield item
                del item
            self._finish(rows, spec, may_warn=True)

    def _finish(self, rows: int, spec: ArgumentSpec, *, may_warn: bool) -> None:
        """After the argument's last row. A misspelt column comes first, as it is why there are no rows."""
        if self._joined:
            self._joined.finish()
        self._enforce_rows(rows, spec, may_warn=may_warn)

    def _enforce_rows(self, rows: int, spec: ArgumentSpec, *, may_warn: bool) -> None:
        is_allowed = bool(self._refs_read) and all(ref.get("may_be_empty") for ref in self._refs_read)
        contracts.enforce_received(rows, spec.read.min_rows, self._subject, quiet=is_allowed or not may_warn)


def _is_table_of_rows(value: object) -> bool:
    """An array in a list is one row, such as an embedding."""
    return tables.is_table(value) and not tables.is_array_type(tables.type_of(value))


def _refuse_none(value: Any, spec: ArgumentSpec) -> None:
    if value is None and not spec.is_optional:
        raise EmptyData(
            "it is None, or has a None in it, where its annotation asks for data. The producing task returned nothing "
            "or was skipped. Fix that task, or annotate the argument as Optional."
        )


async def _asynchronous(items: Iterator[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


def _refuse_selection(spec: ArgumentSpec) -> None:
    if spec.read.narrows:
        raise ConfigError("Read cannot select from a file that is copied as it is. Annotate a table, or remove Read.")
