import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon.text.english import in_words, is_english
from antiphon.text.speakable import speakable

READINGS = """
$3.50, or £1,200. | three dollars and fifty cents, or one thousand two hundred pounds.
$1, $0.99 and €1.01 | one dollar, ninety-nine cents and one euro and one cent
a $20 bill | a twenty dollar bill
$2.5 million or $5m | two point five million dollars or five million dollars
$5-$10 | five to ten dollars
$9.99/month | nine dollars and ninety-nine cents per month
5-10 minutes at -5°F | five to ten minutes at minus five degrees Fahrenheit
10%-20% | ten to twenty percent
5 km-10 km | five to ten kilometers
1 kg, 1.5 kg, 16GB | one kilogram, one point five kilograms, sixteen gigabytes
100 km/h over 50 m² | one hundred kilometers per hour over fifty square meters
5 in a row | five in a row
1½ cups and 2 3/4 lb | one and a half cups and two and three quarters pounds
open 24/7 | open twenty-four seven
March 3rd, 2024 at 3:05 pm. | March third, twenty twenty-four at three oh five PM.
2024-03-05T14:30 | March fifth, twenty twenty-four at fourteen thirty
3/5/2024 and 25/12/2024 | March fifth, twenty twenty-four and December twenty-fifth, twenty twenty-four
5 May 2021, Jan. 5 | the fifth of May twenty twenty-one, January fifth
the 4th of July | the fourth of July
March 3-5 | March third to fifth
in 1066 and 1990-1995 | in ten sixty-six and nineteen ninety to nineteen ninety-five
1999 people | one thousand nine hundred and ninety-nine people
the 1990s, her 30s, wait 30s | the nineteen nineties, her thirties, wait thirty seconds
9:00–17:30 | nine o'clock to seventeen thirty
9-5 p.m. daily | nine to five PM daily
Dr. Lee's 21st is 3.14 | Doctor Lee's twenty-first is three point one four
555-123-4567 | five five five, one two three, four five six seven
007 and v1.2.3 | zero zero seven and version one point two point three
5 - 3 = 2 | five minus three equals two
an MP3 | an MP three
bob@mail.co.uk or example.com. | bob at mail dot co dot uk or example dot com.
May I march on? | May I march on?
card ending in 4242 | card ending in four two four two
Visa ending in 2024 | Visa ending in two zero two four
Your code is 482913 | Your code is four eight two nine one three
Your code for Acme is: 4829. | Your code for Acme is: four eight two nine.
4829 is your Acme code | four eight two nine is your Acme code
4111 1111 1111 1111 | four one one one, one one one one, one one one one, one one one one
PIN is 1234 | pin is one two three four
ZIP code 41912 | zip code four one nine one two
Louisville, KY 41912 | Louisville, KY four one nine one two
0800 123 4567 | zero eight zero zero, one two three, four five six seven
5551234567 | five five five, one two three, four five six seven
+44 20 7946 0958 | plus four four, two zero, seven nine four six, zero nine five eight
order no. 1234, booking AB12C | order number one two three four, booking A, B, one two, C
call 911, ext. 204 | call nine one one, extension two zero four
The code is 500 lines long | The code is five hundred lines long
Your account has 1234 points | Your account has one thousand two hundred and thirty-four points
We order 250 boxes for 1 000 000 people | We order two hundred and fifty boxes for one million people
The number of users is 4500 | The number of users is four thousand five hundred
the year ending in 2024 | the year ending in twenty twenty-four
100 200 300 | one hundred two hundred three hundred
A-D-A-M or A D A M or a-d-a-m | A, D, A, M or A, D, A, M or A, D, A, M
Keep the dose < 5 mg | Keep the dose less than five milligrams
Children <12, x>y, p >= 1 | Children less than twelve, x greater than y, p greater than or equal to one
YES, IT'S THE US ARMY | yes, it's the US ARMY
US GDP and IT | US GDP and IT
Henry VIII, World War II, Malcolm X | Henry the eighth, World War two, Malcolm X
Ms. Lee Jr. of St. Louis | Miz Lee Junior of Saint Louis
"""


@pytest.mark.parametrize(("written", "said"), [line.split(" | ") for line in READINGS.strip().splitlines()])
def test_how_it_is_said(written, said):
    assert in_words(written) == said


def test_a_british_voice_reads_the_day_first():
    assert in_words("3/5/2024", day_first=True) == "the third of May twenty twenty-four"


PIECES = [*"0123456789$£%.,:/-– ", "00", "12", "31", "1999", "9" * 40, "٣", "pm", "May ", " May", "km", "th", "s", "½"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_digits_are_read_and_none_breaks_it(text):
    assert not re.search("[0-9]", in_words(speakable(text)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It costs $5.", True),
        ("We're at the café by 9:30.", True),
        ("Das kostet 5 € in Berlin.", False),
        ("Il a 20 ans et il habite à Paris.", False),
        ("El tren sale a las 9:30.", False),
        ("Dat is een boek van 300 pagina's.", False),
        ("The Beatles 于 1960 年成立。", False),
        ("5 km", False),
        ("", False),
    ],
)
def test_telling_english(text, expected):
    assert is_english(text) == expected


def test_an_english_piper_voice_says_the_words(say):
    np.testing.assert_array_equal(say("**Only** $3.50 🎉"), say("Only three dollars and fifty cents"))
