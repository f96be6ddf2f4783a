"""A person with a browser that runs no script: they read pages, follow links and fill in forms."""

from html.parser import HTMLParser
from urllib.parse import urlencode

from starlette.testclient import TestClient

ORIGIN = "http://localhost"
VOID = {"input", "meta", "link", "img", "br", "option"}


class Element:
    def __init__(self, tag, attrs):
        self.tag, self.attrs, self.children = tag, dict(attrs), []

    def __getitem__(self, name):
        return self.attrs[name]

    def walk(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.walk()

    @property
    def raw_text(self):
        return "".join(c if isinstance(c, str) else c.raw_text for c in self.children)

    @property
    def text(self):
        return " ".join(self.raw_text.split())

    def all(self, selector):
        """By one "tag", ".class", "#id" or "[attribute]"."""

        def fits(element):
            names = [element.tag, f"#{element.attrs.get('id')}"]
            names += [f".{name}" for name in (element.attrs.get("class") or "").split()]
            return selector in [*names, *(f"[{name}]" for name in element.attrs)]

        return [element for element in self.walk() if fits(element)]

    def one(self, selector):
        (found,) = self.all(selector)
        return found


class Page(Element, HTMLParser):
    def __init__(self, response):
        Element.__init__(self, "document", ())
        HTMLParser.__init__(self)
        self.status, self.url, self.source = response.status_code, response.url, response.text
        self._open = [self]
        self.feed(response.text)

    def handle_starttag(self, tag, attrs):
        self._open[-1].children.append(element := Element(tag, attrs))
        if tag not in VOID:
            self._open.append(element)

    def handle_endtag(self, tag):
        if tag not in VOID:
            assert self._open.pop().tag == tag, f"</{tag}> closes something else"

    def handle_data(self, data):
        self._open[-1].children.append(data)


class Visitor:
    def __init__(self, asgi_app):
        self.client = TestClient(asgi_app, base_url=ORIGIN, headers={"Origin": ORIGIN})

    def open(self, path, status=200, /, **query):
        url = f"{path}?{urlencode(query, doseq=True)}" if query else path
        page = Page(self.client.get(url))
        assert page.status == status, page.text
        return page

    def follow(self, within, words):
        return self.open(next(a for a in within.all("a") if words in a.text)["href"])

    def press(self, within, words, status=200, /, **typed):
        """Press the first button of a form that says just this."""
        form, button = next(
            (form, button)
            for form in ([within] if within.tag == "form" else within.all("form"))
            for button in form.all("button")
            if button.text == words and button.attrs.get("type") != "button"
        )
        fields = {}
        for field in [*form.all("input"), *form.all("textarea"), *form.all("select"), button]:
            if "name" in field.attrs:
                is_unticked = field.attrs.get("type") == "checkbox"
                given = [] if is_unticked else [field.attrs.get("value", "")]
                fields[field["name"]] = fields.get(field["name"], []) + given
        assert typed.keys() <= {*fields, "ticked"}, "the form has no such field"
        url, fields = button.attrs.get("formaction", form["action"]), fields | typed
        if form.attrs.get("method") != "post":
            return self.open(url, status, **fields)
        page = Page(self.client.post(url, data=fields))
        assert page.status == status, page.text
        return page

    def tick(self, page, tasks, words):
        """Tick these tasks in the list, and press a button."""
        boxes = {box.attrs.get("aria-label"): box for box in page.all("input")}
        return self.press(page, words, ticked=[boxes[f"Tick {t.id}"]["value"] for t in tasks])

    def pieces(self, page):
        """This page, and those that the script would go on to."""
        pages = [page]
        while markers := pages[-1].all("[data-continue]"):
            pages.append(self.press(markers[0], "Go on"))
        return pages

    def listed(self, **filters):
        """The ids of all the tasks that match, through every piece and page."""
        ids, page = [], self.open("/tasks", **filters)
        while True:
            pages = self.pieces(page)
            ids += [each.text for page in pages for each in page.one("#rows").all(".id")]
            if not pages[-1].all("#more"):
                return ids
            page = self.follow(pages[-1], "Next page")
