"""What a reader finds in a PDF."""

from pypdf import PdfReader


def pages_of(path):
    return [" ".join(page.extract_text().split()) for page in PdfReader(path).pages]


def after_the_verdict(path):
    """The pages after the first, which hold the tables of nodes and GPUs and the plots."""
    return " ".join(pages_of(path)[1:])
