"""Reads plots and reports back."""

from html.parser import HTMLParser


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    @property
    def images(self):
        return [attributes for tag, attributes in self.tags if tag == "img"]
