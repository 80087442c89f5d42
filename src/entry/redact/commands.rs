//! Credentials on a command line, where one argument says that the next is secret: `--password X`, `mysql -pX`.
//!
//! The arguments may be the items of a list or the words of a script. `--password=X` is read as an assignment.

use std::sync::LazyLock;

use super::extent::shell_word;
use super::names::{self, is_in_name};
use super::search::{Span, Words, from, run_end, slice};
use super::values::is_placeholder;
use crate::config::Globs;

/// How a program takes a password, other than by a flag that says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PasswordArgument {
    /// After this flag, with or without a space.
    Flag(&'static str),
    /// As one of the arguments after this one.
    After(&'static str),
}

/// By how a program's name begins, so `mysql` stands for `mysqldump` too.
const PROGRAMS: &[(&str, PasswordArgument)] = &[
    ("mysql", PasswordArgument::Flag("-p")),
    ("mariadb", PasswordArgument::Flag("-p")),
    ("mongo", PasswordArgument::Flag("-p")),
    ("cqlsh", PasswordArgument::Flag("-p")),
    ("useradd", PasswordArgument::Flag("-p")),
    ("sshpass", PasswordArgument::Flag("-p")),
    // The subcommand of docker, helm, az, oc and others.
    ("login", PasswordArgument::Flag("-p")),
    ("redis-cli", PasswordArgument::Flag("-a")),
    ("valkey-cli", PasswordArgument::Flag("-a")),
    ("sqlcmd", PasswordArgument::Flag("-P")),
    ("mosquitto_", PasswordArgument::Flag("-P")),
    ("unzip", PasswordArgument::Flag("-P")),
    ("ldap", PasswordArgument::Flag("-w")),
    ("openssl", PasswordArgument::Flag("-k")),
    ("htpasswd", PasswordArgument::After("-")),
    ("rabbitmqctl", PasswordArgument::After("add_user")),
    ("vault", PasswordArgument::After("login")),
    ("mc", PasswordArgument::After("alias")),
];

const USER_FLAGS: &[&str] = &["-u", "--user", "--username", "--proxy-user"];
const LITERAL_FLAG: &str = "--from-literal";

/// Whether the text might hold a command that takes a password without naming it.
pub(super) fn may_be_in(text: &str) -> bool {
    static SIGNS: LazyLock<Words> = LazyLock::new(|| {
        let signs = PROGRAMS.iter().map(|(program, takes)| match takes {
            PasswordArgument::After(word) if *word != "-" => *word,
            _ => *program,
        });
        Words::exact(signs.chain(["-u", " on >", LITERAL_FLAG]))
    });
    SIGNS.are_in(text)
}

/// How the program, or the one in an image, takes a password.
pub(super) fn program(path: &str) -> Option<PasswordArgument> {
    let file = path.rsplit('/').next()?;
    let is_it = |name: &str| {
        if name == "mc" {
            file == name
        } else {
            file.starts_with(name)
        }
    };
    PROGRAMS.iter().find(|(name, _)| is_it(name)).map(|(_, takes)| *takes)
}

/// What the arguments so far say of the next one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum NextArgument {
    #[default]
    Anything,
    Password,
    /// `user` or `user:password`.
    Login,
    /// Whatever the program, a `-p` that directly follows a user is a password.
    AfterLogin,
    /// A rule of a Redis ACL, as in `user shop on >password`.
    AclRule,
    /// `key=value`, for a Secret.
    Literal,
    /// A setting's name, as in `config set requirepass X`.
    Setting,
    /// This one and all that follow may be the password.
    Rest,
}

/// One command, read an argument at a time.
pub(super) struct Command<'a> {
    names: &'a Globs,
    program: Option<PasswordArgument>,
    next: NextArgument,
}

impl<'a> Command<'a> {
    pub fn new(names: &'a Globs, program: Option<PasswordArgument>) -> Self {
        Self {
            names,
            program,
            next: NextArgument::Anything,
        }
    }

    /// Where in this argument a credential begins. It runs to the argument's end.
    pub fn read(&mut self, argument: &str) -> Option<usize> {
        let is_long_flag = argument.starts_with("--");
        match std::mem::take(&mut self.next) {
            NextArgument::Rest => {
                self.next = NextArgument::Rest;
                Some(0)
            }
            NextArgument::Password if !is_long_flag => Some(0),
            NextArgument::Login if !argument.starts_with('-') => self.login(argument),
            NextArgument::AfterLogin if argument.starts_with("-p") => self.flag(argument, Some("-p")),
            NextArgument::AclRule if argument.starts_with('>') => Some(1),
            NextArgument::Literal => Some(argument.find('=')? + 1),
            NextArgument::Setting if self.is_credential(argument) => self.expect(NextArgument::Password),
            _ if matches!(self.program, Some(PasswordArgument::After(word)) if argument.starts_with(word)) => {
                self.expect(NextArgument::Rest)
            }
            _ if argument.starts_with('-') => match self.program {
                Some(PasswordArgument::Flag(flag)) => self.flag(argument, Some(flag)),
                _ => self.flag(argument, None),
            },
            _ if argument == "on" => self.expect(NextArgument::AclRule),
            _ if argument.eq_ignore_ascii_case("set") => self.expect(NextArgument::Setting),
            _ => {
                self.program = program(argument).or(self.program);
                None
            }
        }
    }

    fn expect(&mut self, next: NextArgument) -> Option<usize> {
        self.next = next;
        None
    }

    fn is_credential(&self, name: &str) -> bool {
        name.chars().all(is_in_name) && names::meaning(name.trim_start_matches('-'), self.names).is_credential()
    }

    fn flag(&mut self, argument: &str, password_flag: Option<&str>) -> Option<usize> {
        if Some(argument) == password_flag || self.is_credential(argument) {
            return self.expect(NextArgument::Password);
        }
        let (flag, value_start) = match argument.split_once('=') {
            Some((flag, _)) if flag.starts_with("--") => (flag, flag.len() + 1),
            _ if argument.starts_with("--") => (argument, argument.len()),
            _ => (argument.get(..2)?, 2),
        };
        let value = from(argument, value_start);
        let inside_value = match flag {
            _ if Some(flag) == password_flag => Some(0),
            _ if USER_FLAGS.contains(&flag) && value.is_empty() => self.expect(NextArgument::Login),
            _ if USER_FLAGS.contains(&flag) => self.login(value),
            LITERAL_FLAG if value.is_empty() => self.expect(NextArgument::Literal),
            LITERAL_FLAG => value.find('=').map(|at| at + 1),
            _ => None,
        };
        inside_value.map(|start| value_start + start)
    }

    /// Where the credential in `user` or `user:password` begins.
    fn login(&mut self, login: &str) -> Option<usize> {
        // `docker run -u 1000:1000 -p 80:80` has none.
        if login.starts_with(|c: char| c.is_ascii_digit()) && login.chars().all(|c| c.is_ascii_digit() || c == ':') {
            return None;
        }
        match login.split_once(':') {
            None => self.expect(NextArgument::AfterLogin),
            Some((_, url)) if url.starts_with("//") => None,
            // Some services take their key as the user's name.
            Some((_, "")) => Some(0),
            Some((user, _)) => Some(user.len() + 1),
        }
    }
}

/// Reads a text as a script. Quotes do not group words here, since a command may stand inside them: `sh -c "…"`.
pub(super) fn find(text: &str, names: &Globs, found: &mut Vec<Span>) {
    let mut command = Command::new(names, None);
    let mut at = 0;
    while at < text.len() {
        let start = run_end(text, at, char::is_whitespace);
        let end = run_end(text, start, |c| !c.is_whitespace());
        let word = slice(text, &(start..end));
        // A list of arguments in YAML or in code has one on each line.
        let goes_on = word == "-" || slice(text, &(0..at)).ends_with(['\\', ',']);
        if (slice(text, &(at..start)).contains('\n') && !goes_on) || matches!(word, "&&" | "||" | "|" | ";") {
            command = Command::new(names, None);
        }
        at = end;
        if matches!(word, "-" | "\\") {
            continue;
        }
        let unopened = word.trim_start_matches(['"', '\'', '[', '(', '`']);
        let Some(offset) = command.read(unopened.trim_end_matches(['"', '\'', ',', ']'])) else {
            continue;
        };
        // The word's own opening quote says how far the credential goes.
        let value_start = if offset == 0 {
            start
        } else {
            end - unopened.len() + offset
        };
        let word_end = shell_word(
            text,
            if word.starts_with(['"', '\'']) {
                start
            } else {
                value_start
            },
        );
        at = at.max(word_end);
        if !is_placeholder(slice(text, &(value_start..at)).trim_matches(['"', '\'', ';'])) {
            found.push(value_start..at);
        }
    }
}
