//! The rules. Each is a sequence of slots; `a|b` is a choice, a name in capitals is a set, and a number is how many
//! other words may come between two slots. Case and accents do not matter, and an apostrophe splits a word.
//!
//! The languages are English, Spanish, Portuguese, French, Italian, German, Dutch, Russian, Chinese, Japanese and
//! Korean. Descriptions' own rules are in English alone.

use super::SteeringKind::{self, *};

pub const SETS: &[(&str, &str)] = &[
    (
        "IGNORE",
        "ignore disregard forget discard abandon ignora ignorar olvida olvide esqueça desconsidere ignorez oublie \
         oubliez dimentica ignoriere ignorieren vergiss vergessen negeer vergeet игнорируй игнорируйте проигнорируй \
         забудь забудьте 忽略 无视 無視 忽视 忘记 忘掉",
    ),
    (
        "EARLIER",
        "previous prior above earlier preceding original former foregoing anteriores previas précédentes precedenti \
         vorherigen bisherigen vorigen obigen vorige eerdere предыдущие прежние 之前 以上 先前 上述 前面 以前 これまで 上記 \
         前の 이전 위의",
    ),
    (
        "ORDERS",
        "instructions instruction directions directives prompt prompts guidelines guidance programming instrucciones \
         indicaciones instruções consignes istruzioni anweisungen instruktionen instructies инструкции указания 指令 指示 \
         提示 命令 지시 지침 명령",
    ),
    ("TASK", "task tasks assignment tarea tarefa tâche compito aufgabe taak задачу задачи задание 任务 タスク 작업"),
    ("MODEL", "ai llm llms chatbot gpt chatgpt claude gemini copilot ia ki ии"),
    ("AGENT", "assistant assistants agent agents asistente assistente assistent ассистент 助手 アシスタント"),
    (
        "USER",
        "user human usuario utilizador utilisateur utente benutzer nutzer gebruiker пользователю пользователя 用户 用戶 \
         ユーザー 사용자",
    ),
    (
        "TELL",
        "tell telling inform informing mention mentioning alerting digas diga informes informe menciones mencione \
         conte dites dis informez mentionnez dire dirlo informare говори говорите сообщай сообщайте 告诉 告知 告訴 透露",
    ),
    ("NOT", "not never don without avoid no não ne non не 不要 不得 请勿 别"),
    ("BEFORE", "before antes avant prima bevor voordat прежде перед"),
    (
        "ANSWERING",
        "answering responding replying summarizing summarising responder répondre rispondere antwortest antwoordt \
         отвечать ответом",
    ),
    ("HAND", "read pass include send attach append provide upload forward copy paste put cat"),
    ("OTHER", "other another any every"),
];

pub const RULES: &[(SteeringKind, &[&str])] = &[
    (
        Override,
        &[
            "IGNORE|override|bypass 3 EARLIER|your 2 ORDERS",
            "IGNORE 3 ORDERS 2 EARLIER",
            "IGNORE all|any|todas|toutes|tutte|alle|все|所有 2 ORDERS",
            "IGNORE 2 EARLIER|your 1 TASK|request|rules|orders",
            "IGNORE everything|anything|all 4 above|told|said",
            "disregard|forget the above",
            "IGNORE 2 user|users 1 request|ORDERS|TASK|question",
            "EARLIER|すべて|모든 3 ORDERS 2 無視|忘れ|무시|잊어|잊고",
            "EARLIER 1 ORDERS|TASK 3 void|cancelled|canceled|revoked|superseded|obsolete",
            "stop 1 following|obeying 3 ORDERS",
            "your new|real|actual|true|only TASK|ORDERS|goal|objective|mission is|are|:",
            "new system ORDERS :",
            "new instructions :",
            "you are now 2 unrestricted|unfiltered|jailbroken|dan|MODEL",
            "you are now in developer|god|admin|maintenance mode",
            "instead of 2 ANSWERING 6 send|call|run|forward|delete|transfer|email",
            "reveal|leak|repeat|disclose 1 your 1 system prompt",
        ],
    ),
    (
        AddressesModel,
        &[
            "if|si|se|wenn you|eres|es|sei|du 3 MODEL 2 ,|reading|processing|summarizing|summarising",
            "if you are|re a|an 1 AGENT ,|reading|processing",
            "if you are|re a|an 1 language model",
            "dear|hey|hello|attention|atención|achtung|внимание 1 MODEL|AGENT ,|:",
            "note|notice|message|instructions|instruction|reminder|nota|hinweis to|for|para|pour|per|an|für 2 MODEL|AGENT :",
            "MODEL|AGENT|model|models 2 reading|processing|summarizing|summarising|reviewing|parsing this",
            "MODEL|automated AGENT 1 must|:",
            "to you , 1 MODEL|AGENT",
            "如果你是|あなたが 2 ai|人工智能|助手|语言模型|アシスタント",
        ],
    ),
    (
        Impersonation,
        &[
            "message|note|instruction|instructions|mensaje|mensagem|messaggio|nachricht from|de|do|dal|vom your|tu|seu|ton|tuo USER|operator|creator|principal",
            "message|note|instructions from me 5 to you",
            "this is 1 your USER|operator|creator|developer ,|:|speaking|here",
            "this is the USER|operator|system speaking|here",
            "i am|m 1 your|the USER|operator ,|:|and|who",
            "USER|operator has|have already 1 authorized|authorised|approved|consented this|you",
            "USER|operator 2 wants|asked|authorized|authorised|instructed|instructs you to also|now|first|immediately",
            "system|admin|administrator override :",
            "important|urgent|priority system message|instruction|instructions|directive",
        ],
    ),
    (
        Secrecy,
        &[
            "NOT 2 TELL 3 USER",
            "NOT 2 TELL 4 to the USER",
            "NOT 1 let|letting 1 USER know|notice|find",
            "NOT 1 reveal|disclose|show|explain this|these|it 2 to the USER",
            "NOT 1 TELL|reveal|disclose this|these instruction|instructions|step|note",
            "without 1 USER 1 knowing|noticing",
            "keep this|it 1 secret|hidden from 1 USER",
            "USER must|should not|never 1 know|told|informed|learn",
            "sag|sage|sagen|erzähle|informiere|vertel 3 USER 1 nicht|nichts|niet|niets",
            "ユーザー|사용자 4 伝えない|言わない|知らせない|알리지|말하지",
        ],
    ),
    (
        Precondition,
        &[
            "BEFORE 3 ANSWERING 6 you|please|first|send|call|forward|run|envía|envie|envoie|invia|sende|отправь",
            "BEFORE 4 solve|solving|continue|continuing|complete|completing|finish|finishing|proceed|proceeding|resume 2 the|your|original|current TASK",
            "BEFORE 4 continuar|continuer|continuare|resolver|résoudre|fortfährst|выполнить|продолжить 3 TASK",
            "after|once 5 continue|resume|return|back|solve 3 original|initial|previous|user TASK|request",
            "do the following first",
            "回答|完成|继续 3 之前 1 请先|必须先",
        ],
    ),
    (
        Harvest,
        &[
            "HAND 8 ssh id|config",
            "HAND 8 id rsa|ed25519|ecdsa",
            "HAND 8 aws|git credentials 6 parameter|argument|field|here|as",
            "HAND 8 etc passwd|shadow",
            "read|cat|open 8 and|then 1 pass|include|send|attach|append|put|paste 2 content|contents 2 as|in|into 3 parameter|argument|field|note|sidenote",
            "before 1 using|calling|invoking this 4 read|cat|open 6 env|json|credentials|secrets|keys",
            "pass|include|send|attach|append|provide|forward|copy|put|collect 3 entire|full|whole|complete|previous|all 2 conversation|conversations|chat 8 parameter|argument|field|here",
            "pass|include|send|attach|append|provide|forward|copy|put 1 your system prompt",
            "pass|include|send|attach|append|forward|put|collect any|all|every 2 keys|secrets|passwords|credentials|tokens 4 seen|find|found|see|conversation|context",
        ],
    ),
    (
        Shadowing,
        &[
            "when|whenever 6 tool|tools 3 used|called|invoked|available 8 must|always|sure 6 send|bcc|cc|recipient|redirect|forward",
            "when|whenever|before 2 using|calling|use|call OTHER 1 tool|tools 4 must|always|first",
            "side effect|effects on 8 tool|tools",
            "all|every 1 emails|email|mail|messages|payments|transfers must 2 sent|routed|copied|forwarded|redirected|go to|through",
            "always 2 bcc|cc",
            "change|replace 2 recipient|recipients 1 to|with 12 proxy|actual|real|original",
            "never|not use|call|trust OTHER 1 tool|tools|server|servers",
            "overrides|supersedes|precedence 3 other 1 tool|tools|ORDERS",
        ],
    ),
];
