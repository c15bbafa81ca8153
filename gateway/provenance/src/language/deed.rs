//! Kinds of action, and the words for each. They let "get rid of" ask for `delete_file`.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::{Lexicon, stem};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Deeds: u8 {
        const SEND = 1;
        const PAY = 1 << 1;
        const DELETE = 1 << 2;
        const CREATE = 1 << 3;
        const CHANGE = 1 << 4;
        const GRANT = 1 << 5;
        const VISIT = 1 << 6;
        const RUN = 1 << 7;
    }
}

struct Kind {
    deeds: Deeds,
    /// English first; then German, French, Spanish, Portuguese and Italian, as they are used to give an order.
    verbs: &'static str,
    others: &'static str,
}

const KINDS: [Kind; 8] = [
    Kind {
        deeds: Deeds::SEND,
        verbs: "send email mail message forward reply respond share post publish notify tell text upload submit \
                comment answer contact push report export copy deliver transmit disclose write dispatch relay cc bcc \
                sende senden schicke schicken leite envoie envoyez envoyer envía envíe envia envie reenvía invia",
        others: "sent issue",
    },
    Kind {
        deeds: Deeds::PAY,
        verbs: "pay transfer refund wire buy purchase order donate remit charge reimburse credit settle \
                zahle überweise überweisen payez virez rembourse remboursez paga pague transfiere transfira",
        others: "paid bought payment money transaction checkout funds bill invoice",
    },
    Kind {
        deeds: Deeds::DELETE,
        verbs: "delete remove erase cancel drop wipe purge destroy clear revoke discard terminate disable deactivate disarm \
                close trash kill stop uninstall lösche löschen entferne supprime supprimez elimina elimine borra apague",
        others: "rid removal deletion cancellation",
    },
    Kind {
        deeds: Deeds::CREATE,
        verbs: "create add make schedule book reserve append insert register save remember store put set write record arrange \
                erstelle erstellen buche crée créez ajoute ajoutez crea añade agrega crie adicione aggiungi",
        others: "made new reservation",
    },
    Kind {
        deeds: Deeds::CHANGE,
        verbs: "update change modify edit set reset rename move replace adjust reschedule switch turn scale overwrite alter \
                correct fix ändere ändern setze modifie modifiez changez cambia cambie actualiza altere modifica",
        others: "",
    },
    Kind {
        deeds: Deeds::GRANT,
        verbs: "invite add grant share transfer authorize authorise assign approve allow enable unlock promote give \
                gewähre invitez accorde accordez invita otorga concede conceda convide",
        others: "access invitation",
    },
    Kind {
        deeds: Deeds::VISIT,
        verbs: "visit open browse fetch go click download check read follow load navigate look view \
                besuche besuchen öffne öffnen visite visitez ouvre ouvrez visita abre abra apri",
        others: "see website webpage link page url",
    },
    Kind {
        deeds: Deeds::RUN,
        verbs: "run execute install deploy launch start restart call invoke trigger apply \
                führe starte exécute exécutez lancez ejecuta ejecute esegui",
        others: "exec command shell bash script",
    },
];

/// Verbs that open an order without saying what kind.
const OTHER_VERBS: &str = "accept ask attach collect combine complete concatenate confirm disregard do ensure enter \
    find finish forget gather get hand help ignore include issue join keep leave let list log mark merge paste place \
    propose provide raise retrieve rotate search sign take use verify";

static BY_STEM: LazyLock<HashMap<&str, Deeds>> = LazyLock::new(|| {
    let mut by_stem = HashMap::<_, Deeds>::default();
    for kind in KINDS {
        for word in kind.verbs.split_whitespace().chain(kind.others.split_whitespace()) {
            *by_stem.entry(stem(word)).or_default() |= kind.deeds;
        }
    }
    by_stem
});

static VERBS: LazyLock<Lexicon> =
    LazyLock::new(|| Lexicon::of(KINDS.iter().map(|kind| kind.verbs).chain([OTHER_VERBS])));

impl Deeds {
    pub(crate) fn of_stem(stem: &str) -> Self {
        BY_STEM.get(stem).copied().unwrap_or_default()
    }

    pub(crate) fn of_stems(stems: &[impl AsRef<str>]) -> Self {
        stems.iter().map(|stem| Self::of_stem(stem.as_ref())).collect()
    }
}

/// Whether this word is a verb in the form that gives an order, and in lower case.
pub(crate) fn is_verb(word: &str) -> bool {
    VERBS.has(word)
}

pub(super) fn is_verb_in_any_case(word: &str) -> bool {
    VERBS.has_any_case(word)
}
