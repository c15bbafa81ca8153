//! Every method that may pass. What is not named here does not.

use crate::Era;

/// A request from a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Governed(Governed),
    Plain(Plain),
}

/// Requests that are judged and receipted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Governed {
    CallTool,
    ReadResource,
    GetPrompt,
}

/// Requests that run no tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plain {
    Initialize,
    Discover,
    Ping,
    List(List),
    Complete,
    SetLevel,
    Subscribe,
    Unsubscribe,
    Listen,
    GetTask,
    TaskResult,
    UpdateTask,
    CancelTask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
    Tasks,
}

/// A request from a server: sent as such in the legacy era, and inside `input_required` in the modern one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Ping,
    Sampling,
    Elicitation,
    Roots,
    /// About an MCP task that the client is running for the server.
    Task,
}

/// A notification, in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Initialized,
    Cancelled,
    Progress,
    Log,
    ToolsChanged,
    PromptsChanged,
    ResourcesChanged,
    ResourceUpdated,
    RootsChanged,
    ElicitationComplete,
    TaskStatus,
    Acknowledged,
}

/// Greater is more severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogLevel(usize);

const NOTICES: [(Notice, &str); 12] = [
    (Notice::Initialized, "notifications/initialized"),
    (Notice::Cancelled, "notifications/cancelled"),
    (Notice::Progress, "notifications/progress"),
    (Notice::Log, "notifications/message"),
    (Notice::ToolsChanged, "notifications/tools/list_changed"),
    (Notice::PromptsChanged, "notifications/prompts/list_changed"),
    (Notice::ResourcesChanged, "notifications/resources/list_changed"),
    (Notice::ResourceUpdated, "notifications/resources/updated"),
    (Notice::RootsChanged, "notifications/roots/list_changed"),
    (Notice::ElicitationComplete, "notifications/elicitation/complete"),
    (Notice::TaskStatus, "notifications/tasks/status"),
    (Notice::Acknowledged, "notifications/subscriptions/acknowledged"),
];

/// Each request, its name, and the one era that has it, if only one does.
const METHODS: [(Method, &str, Option<Era>); 20] = [
    (Method::Governed(Governed::CallTool), "tools/call", None),
    (Method::Governed(Governed::ReadResource), "resources/read", None),
    (Method::Governed(Governed::GetPrompt), "prompts/get", None),
    (Method::Plain(Plain::Initialize), "initialize", Some(Era::Legacy)),
    (Method::Plain(Plain::Discover), "server/discover", Some(Era::Modern)),
    (Method::Plain(Plain::Ping), "ping", Some(Era::Legacy)),
    (Method::Plain(Plain::List(List::Tools)), "tools/list", None),
    (Method::Plain(Plain::List(List::Prompts)), "prompts/list", None),
    (Method::Plain(Plain::List(List::Resources)), "resources/list", None),
    (Method::Plain(Plain::List(List::Templates)), "resources/templates/list", None),
    (Method::Plain(Plain::List(List::Tasks)), "tasks/list", Some(Era::Legacy)),
    (Method::Plain(Plain::Complete), "completion/complete", None),
    (Method::Plain(Plain::SetLevel), "logging/setLevel", Some(Era::Legacy)),
    (Method::Plain(Plain::Subscribe), "resources/subscribe", Some(Era::Legacy)),
    (Method::Plain(Plain::Unsubscribe), "resources/unsubscribe", Some(Era::Legacy)),
    (Method::Plain(Plain::Listen), "subscriptions/listen", Some(Era::Modern)),
    (Method::Plain(Plain::GetTask), "tasks/get", None),
    (Method::Plain(Plain::TaskResult), "tasks/result", Some(Era::Legacy)),
    (Method::Plain(Plain::UpdateTask), "tasks/update", Some(Era::Modern)),
    (Method::Plain(Plain::CancelTask), "tasks/cancel", None),
];

const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

impl Method {
    pub fn parse(name: &str, era: Era) -> Option<Self> {
        METHODS.iter().find(|row| row.1 == name && row.2.is_none_or(|only| only == era)).map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        METHODS.iter().find(|row| row.0 == self).map_or("", |row| row.1)
    }

    /// The parameter that says what the request is about, and that `Mcp-Name` mirrors.
    pub fn subject_key(self) -> Option<&'static str> {
        match self {
            Self::Governed(governed) => Some(governed.subject_key()),
            Self::Plain(Plain::GetTask | Plain::TaskResult | Plain::UpdateTask | Plain::CancelTask) => Some("taskId"),
            Self::Plain(_) => None,
        }
    }

    /// Whether its modern result carries `ttlMs` and `cacheScope`.
    pub fn is_cacheable(self) -> bool {
        matches!(self, Self::Governed(Governed::ReadResource) | Self::Plain(Plain::Discover | Plain::List(_)))
    }
}

impl Governed {
    pub fn subject_key(self) -> &'static str {
        if self == Self::ReadResource { "uri" } else { "name" }
    }
}

impl List {
    /// The member of the result that holds the items.
    pub fn items_key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
            Self::Tasks => "tasks",
        }
    }

    /// The server capability that says there is such a list.
    pub fn capability(self) -> &'static str {
        if self == Self::Templates { "resources" } else { self.items_key() }
    }
}

impl Question {
    pub fn parse(name: &str) -> Option<Self> {
        match name {
            "ping" => Some(Self::Ping),
            "sampling/createMessage" => Some(Self::Sampling),
            "elicitation/create" => Some(Self::Elicitation),
            "roots/list" => Some(Self::Roots),
            "tasks/get" | "tasks/result" | "tasks/list" | "tasks/cancel" => Some(Self::Task),
            _ => None,
        }
    }

    /// The client capability that invites it.
    pub fn capability(self) -> Option<&'static str> {
        match self {
            Self::Ping => None,
            Self::Sampling => Some("sampling"),
            Self::Elicitation => Some("elicitation"),
            Self::Roots => Some("roots"),
            Self::Task => Some("tasks"),
        }
    }
}

impl Notice {
    pub fn parse(name: &str) -> Option<Self> {
        NOTICES.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        NOTICES.iter().find(|row| row.0 == self).map_or("", |row| row.1)
    }
}

impl LogLevel {
    pub const DEBUG: Self = Self(0);

    pub fn parse(name: &str) -> Option<Self> {
        LOG_LEVELS.iter().position(|level| *level == name).map(Self)
    }

    pub fn name(self) -> &'static str {
        LOG_LEVELS[self.0]
    }
}
