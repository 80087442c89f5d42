//! Input that is built to cost much. None of these tests is timed: they check the answers, and that one comes.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{filled, has_credential, shown_text};

#[test]
fn an_alias_bomb_is_not_expanded() {
    let levels = (1..40).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1));
    let bomb = filled(&format!("l0: &l0 §\n{}tokens: *l39\n", levels.collect::<String>()));
    assert_eq!(shown_text(&bomb), bomb.replace(&filled("§"), "(redacted)"));
}

#[test]
fn yaml_of_any_depth_is_safe_to_read() {
    for (open, close) in [("[", "]"), ("{a: ", "}"), ("- ", ""), ("? ", "")] {
        for depth in [40, 50_000] {
            let text = filled(&format!("{}{{password: §}}{}", open.repeat(depth), close.repeat(depth)));
            assert!(!has_credential(&shown_text(&text)), "{open} {depth}");
        }
    }
}

#[test]
fn text_that_is_encoded_too_often_is_hidden_unread() {
    let encoded = |times| {
        (0..times).fold("nothing of any interest".to_owned(), |text, _| {
            BASE64_STANDARD.encode(text)
        })
    };
    assert_eq!(shown_text(&encoded(3)), encoded(3));
    assert_eq!(shown_text(&encoded(12)), "(redacted)");
}

#[test]
fn a_credential_is_found_after_a_long_run_of_any_one_thing() {
    let things = [
        "https://a.example.com/b\n",
        "a://",
        "a@",
        "sk-",
        "key=",
        "value=",
        "<auth><",
        "auth ",
        "-u ",
        "# auth:\n",
        "auth:\n",
        "x auth:\n",
        "name: token\n",
        "- a\n",
        "'",
        "token/",
        "-----BEGIN ",
        "tokenizer",
        "auth: # ",
        "--token=a \\\n",
    ];
    for thing in things {
        let text = filled(&format!(
            "{}\nps://u:§@db\npassword = §",
            thing.repeat(100_000 / thing.len())
        ));
        assert!(!has_credential(&shown_text(&text)), "{thing}");
    }
}
