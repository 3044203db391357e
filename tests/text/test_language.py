import pytest

from antiphon.text.language import language_of

LOADED = ("en", "es", "fr", "it", "pt", "hi", "zh", "ru")


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Your order arrives on Tuesday.", "en"),
        ("Please call José García Márquez about the invoice.", "en"),
        ("Bonjour, comment allez-vous ?", "fr"),
        ("**Su pedido** llega el martes.", "es"),
        ("Hola, ¿cómo estás?", "es"),
        ("Grazie per aver chiamato.", "it"),
        ("O seu pedido chega na terça-feira.", "pt"),
        ("नमस्ते, आप कैसे हैं?", "hi"),
        ("你好", "zh"),
        ("Ваш заказ прибудет во вторник.", "ru"),
        ("Guten Morgen, wie geht es Ihnen heute?", None),
        ("こんにちは", None),
    ],
)
def test_a_sentence_gets_its_language_if_that_is_on_offer(text, language):
    assert language_of(text, LOADED) == language


@pytest.mark.parametrize(
    "text",
    [
        *("", "OK", "Bonjour", "12345 6789 111", "No problem", "José García Márquez", "Mr. Jean-Pierre de la Fontaine"),
        *("Call José García at the Café del Mar.", "Visit Rio de Janeiro or Porto Alegre", "Order a la carte menu"),
        *("Los Angeles, San Francisco, Las Vegas", "Milano, Torino, Bologna, Firenze", "We flew to 北京 today"),
    ],
)
def test_names_and_short_texts_do_not_take_an_english_voice_away(text):
    assert language_of(text, LOADED) in (None, "en")
